#!/bin/busybox sh
# shellcheck shell=dash
# The whole of a lab guest's user space: devices, a network, and a shell on the second serial port.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do insmod "$module"; done
ip link set lo up
ip address add 192.0.2.15/24 dev eth0
ip link set eth0 up
exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
echo "@@ 0"
while read -r line; do
    sh -c "$line" </dev/null
    echo "@@ $?"
done
