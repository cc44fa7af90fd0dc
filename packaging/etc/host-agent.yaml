# Laneyard's host agent. See /usr/share/doc/laneyard/running.md for every key.

# Replace these two lines with what `laneyard hosts enrol NAME` prints, which has a token too.
name: node-1
director: https://director.example:7443

#labels: {rack: a}

# What keeps devices open without using them, and may be stopped while one leaves.
#services:
#  - {name: nvidia-dcgm-exporter, process: dcgm-exporter}

#hooks:
#  after_attach: systemctl try-restart nvidia-device-plugin
#  after_release: systemctl try-restart nvidia-device-plugin
