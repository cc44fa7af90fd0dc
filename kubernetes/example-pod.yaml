# A GPU and a drive under one switch, so that traffic between them need not cross the host.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu-and-drive}
spec:
  spec:
    devices:
      requests:
        - {name: gpu, exactly: {deviceClassName: laneyard-gpu}}
        - {name: drive, exactly: {deviceClassName: laneyard-nvme}}
      constraints:
        - matchAttribute: laneyard/switch
---
apiVersion: v1
kind: Pod
metadata: {name: example}
spec:
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: gpu-and-drive}
  containers:
    - name: main
      image: docker.io/library/debian:12
      command: [sh, -c, "env | grep LANEYARD; sleep infinity"]
      resources:
        claims: [{name: devices}]
