#!/bin/busybox sh
# shellcheck shell=dash
# The whole of a lab guest's user space: devices, a network, and a shell on the second serial port.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /run /state /mnt
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

# One disk lasts through a reboot. Its `root` folder stands for a rebuilt initramfs.
modprobe -a virtio_blk crc32c_generic ext4
mount -t ext4 /dev/vda /state 2>/dev/null || { mke2fs /dev/vda >/dev/null && mount -t ext4 /dev/vda /state; }
mkdir -p /state/root
cp -a /state/root/. /
[ ! -e /usr/lib/laneyard/gate ] || /usr/lib/laneyard/gate arm

ln -s udevadm /bin/systemd-udevd
systemd-udevd --daemon --resolve-names=never
modprobe -a nvme virtio_net raid0 raid1 xfs
if [ -e /sys/bus/acpi/devices/ACPI0017:00 ]; then
    # QEMU's reset leaves Mem_Enable set but its decoders off, and Linux then refuses the device.
    for device in /sys/bus/pci/devices/*; do
        [ "$(cat "$device/class")" != 0x050210 ] ||
            printf '\002\000' | dd of="$device/config" bs=2 seek=140 conv=notrunc status=none
    done
    modprobe -a cxl_acpi cxl_pci cxl_mem
fi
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
