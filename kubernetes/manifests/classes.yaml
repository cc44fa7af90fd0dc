apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: laneyard-gpu}
spec:
  selectors:
    - cel: {expression: 'device.driver == "laneyard" && device.attributes.laneyard.kind == "gpu"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: laneyard-nvme}
spec:
  selectors:
    - cel: {expression: 'device.driver == "laneyard" && device.attributes.laneyard.kind == "nvme"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: laneyard-nic}
spec:
  selectors:
    - cel: {expression: 'device.driver == "laneyard" && device.attributes.laneyard.kind == "nic"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: laneyard-fpga}
spec:
  selectors:
    - cel: {expression: 'device.driver == "laneyard" && device.attributes.laneyard.kind == "fpga"'}
