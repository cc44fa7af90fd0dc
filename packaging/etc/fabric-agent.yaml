# Laneyard's fabric agent. See /usr/share/doc/laneyard/drivers.md for every key.

# Replace these two lines with what `laneyard fabrics enrol NAME` prints, which has a token too.
name: rack-a
director: https://director.example:7443

# Replace the rest with what `laneyard fabric-agent probe --draft FILE` writes for your switch.
switchtec:
  device: /dev/switchtec0
#hosts:
#  - {host: node-1, port: sw0/0, slots: {1: 1, 2: 2}}
#devices:
#  - {port: sw0/16, pci_id: "10de:2331", kind: gpu}
