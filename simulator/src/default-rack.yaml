# The rack that `laneyard demo` simulates. Copy it, change it, and pass it with --rack.
hosts:
  - {name: node-1, labels: {rack: a}}
  - {name: node-2, labels: {rack: a}}
  - {name: node-3, labels: {rack: a}}
  - {name: node-4, labels: {rack: a}}
  - {name: node-5, labels: {rack: a}, iommu: translating}  # so `gds: require` is refused there
chassis:
  - name: chassis-1
    devices:
      - {kind: gpu, model: H100, count: 8}
      - {kind: nvme, count: 6}
      - {kind: nic}
  - name: chassis-2
    devices:
      - {kind: gpu, model: H100, count: 8}
      - {kind: nvme, count: 6}
      - {kind: nic}
  - name: chassis-3
    devices:
      - {kind: gpu, model: L40S, count: 4}
      - {kind: nvme, count: 4}
      - {kind: nic}
      - {kind: fpga}
  - name: cxl-chassis  # memory is on a fabric of its own, `cxl`
    devices:
      - {kind: memory, size: 2TiB, count: 10}
