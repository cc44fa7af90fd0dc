#!/bin/bash
# Puts Laneyard's gate into the initramfs.

installkernel() {
    hostonly='' instmods pci-stub
}

install() {
    inst_multiple od mkdir /usr/lib/laneyard/gate /etc/laneyard/gate.ports
    inst_rules 60-laneyard-gate.rules
    # shellcheck disable=SC2154 # dracut sets it.
    inst_hook pre-udev 00 "$moddir/arm.sh"
}
