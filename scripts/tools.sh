# shellcheck shell=bash
# Installs the programs that scripts/lab and scripts/bench run Laneyard against. Both source it.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export LANEYARD_LAB=$target/lab

fail() {
    echo "scripts/${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

refresh_packages() {
    command -v apt-get >/dev/null || fail "installing $1 needs apt-get; see docs/testing.md"
    [ -n "${refreshed:-}" ] || as_root apt-get update -qq
    refreshed=yes
}

install_qemu() {
    command -v qemu-system-x86_64 >/dev/null && return
    refresh_packages QEMU
    if ! grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        apt_install qemu-system-x86
        return
    fi
    # Debian 12 ships QEMU 7.2; its backports have a current one.
    if ! apt-cache policy | grep -F bookworm-backports >/dev/null; then
        local mirror
        # shellcheck disable=SC2016 # apt expands the field, not the shell.
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" |
            as_root tee /etc/apt/sources.list.d/laneyard-backports.list >/dev/null
        as_root apt-get update -qq
    fi
    apt_install {qemu-system-x86,qemu-system-common,qemu-system-data,seabios}/bookworm-backports
}

# The guests' kernel and programs are unpacked under target/, never installed on this machine.
fetch_guest_files() {
    local work=$LANEYARD_LAB/download guest=$LANEYARD_LAB/guest meta image version
    local modules=(pci-stub nvme virtio_net virtio_blk crc32c_generic ext4 xfs raid0 raid1
        cxl_acpi cxl_pci cxl_mem dax_cxl device_dax kmem nvme-tcp nvmet-tcp nfsd nfsv4)
    local programs=(nvme udevadm mdadm mkfs.xfs mke2fs blkid mount umount
        mount.nfs exportfs rpc.mountd rpc.nfsd nfsdcld)
    local packages=(nvme-cli udev mdadm xfsprogs e2fsprogs util-linux mount nfs-common nfs-kernel-server)
    [ "$(cat "$guest/complete" 2>/dev/null)" = "${modules[*]} ${programs[*]}" ] && return
    refresh_packages "a guest kernel"
    apt_install cpio e2fsprogs kmod xz-utils
    rm -rf "$work" "$guest"
    mkdir -p "$work" "$guest/root/bin"

    meta=linux-image-6.12-amd64
    apt-cache show "$meta" >/dev/null 2>&1 || meta=linux-image-amd64
    image=$(apt-cache depends "$meta" | awk '/Depends: linux-image/ && !seen++ { print $2 }')
    [ -n "$image" ] || fail "apt offers no Debian kernel ($meta)"
    local libraries
    mapfile -t libraries < <(apt-cache depends "${packages[@]}" |
        awk '/Depends: lib/ && $2 != "libc6" && !seen[$2]++ { print $2 }')
    (cd "$work" && apt-get download -qq "$image" busybox-static "${packages[@]}" "${libraries[@]}" 2>/dev/null) ||
        fail "could not download $image, busybox-static or one of ${packages[*]}"
    for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/tree"; done
    [ -e "$work/tree/lib" ] || ln -s usr/lib "$work/tree/lib"

    version=${image#linux-image-}
    cp "$work/tree/boot/vmlinuz-$version" "$guest/vmlinuz"
    install -D "$work/tree/boot/config-$version" "$guest/root/boot/config-$version"
    local program found library
    for program in busybox "${programs[@]}"; do
        found=$(find "$work/tree" -type f -path "*bin/$program")
        cp "$found" "$guest/root/bin/"
        for library in $(LD_LIBRARY_PATH=$work/tree/usr/lib/x86_64-linux-gnu:$work/tree/lib/x86_64-linux-gnu \
            ldd "$found" 2>/dev/null | grep -o '/[^ ]*'); do
            install -D "$library" "$guest/root${library#"$work/tree"}"
        done
    done

    ln -s mke2fs "$guest/root/bin/mkfs.ext4"
    install -D "$work/tree/etc/mke2fs.conf" "$guest/root/etc/mke2fs.conf"
    # The rules with which udev starts arrays by itself, for a guest to turn on.
    mkdir -p "$guest/root/usr/share/md-rules" "$guest/root/sbin"
    ln -s ../bin/{mdadm,modprobe,mount.nfs} "$guest/root/sbin/"
    printf '%s\n' 'tcp tpi_cots_ord v inet tcp - -' >"$guest/root/etc/netconfig"
    printf '%s\n' 'tcp 6 TCP' 'udp 17 UDP' >"$guest/root/etc/protocols"
    find "$work/tree/" \( -name 60-persistent-storage.rules -o -name '6?-md-raid-a*.rules' \) \
        -exec cp {} "$guest/root/usr/share/md-rules/" \;

    PATH=$PATH:/usr/sbin:/sbin
    depmod -b "$work/tree" "$version"
    local module folder=$guest/root/lib/modules/$version
    mkdir -p "$folder"
    for module in $(modprobe -a -d "$work/tree" -S "$version" --show-depends "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
        xzcat --force "$module" >"$folder/$(basename "$module" .xz)"
    done
    depmod -b "$guest/root" "$version" 2>/dev/null
    rm -rf "$work"
    echo "${modules[*]} ${programs[*]}" >"$guest/complete"
}

# Installs Python packages into a folder of the lab's, unless it has just these already.
pip_install() {
    local venv=$LANEYARD_LAB/$1
    shift
    [ "$(cat "$venv/complete" 2>/dev/null)" = "$*" ] && return
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
        refresh_packages Python
        apt_install python3-venv
    fi
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$venv/complete"
}

# The same, for programs from conda-forge.
conda_install() {
    local folder=$LANEYARD_LAB/$1
    shift
    [ "$(cat "$folder/complete" 2>/dev/null)" = "$*" ] && return
    command -v micromamba >/dev/null || fail "installing $* from conda-forge needs micromamba"
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
    echo "$*" >"$folder/complete"
}

# Takes pairs: a program, and the package that has it.
need_programs() {
    local packages=()
    while [ $# -gt 0 ]; do
        PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null || packages+=("$2")
        shift 2
    done
    [ ${#packages[@]} -gt 0 ] || return 0
    refresh_packages "${packages[*]}"
    apt_install "${packages[@]}"
}

prepare_api() {
    need_programs curl curl jq jq
    pip_install api schemathesis==4.32.5 openapi-python-client==0.29.1 ansible-core==2.19.15
}

prepare_disk() {
    need_programs unshare util-linux mount mount
}

prepare_slurm() {
    need_programs slurmctld slurmctld slurmd slurmd sbatch slurm-client munged munge ip iproute2
}

prepare_kubernetes() {
    local folder=$LANEYARD_LAB/kubernetes version=1.34.3
    need_programs openssl openssl
    [ "$("$folder/bin/kubelet" --version 2>/dev/null)" = "Kubernetes v$version" ] && return
    command -v micromamba >/dev/null ||
        fail "the kubernetes suite needs micromamba, to install Kubernetes from conda-forge"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge \
        "kubernetes-server=$version" "kubernetes-client=$version" etcd
}

# Installing Debian's package would start a service, so it is only unpacked.
prepare_monitoring() {
    local folder=$LANEYARD_LAB/prometheus
    pip_install monitoring pyyaml==6.0.3 standardwebhooks==1.1.0
    [ -e "$folder/complete" ] && return
    refresh_packages Prometheus
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus 2>/dev/null) || fail "could not download prometheus"
    # Debian 12 has promtool in the same package, and later releases in one of its own.
    (cd "$folder" && apt-get download -qq promtool 2>/dev/null) || true
    for package in "$folder"/*.deb; do dpkg-deb -x "$package" "$folder"; done
    rm "$folder"/*.deb
    [ -x "$folder/usr/bin/promtool" ] || fail "apt offers no promtool"
    touch "$folder/complete"
}

prepare_package() {
    need_programs dpkg-shlibdeps dpkg-dev rpmbuild rpm cpio cpio strip binutils jq jq \
        systemd-analyze systemd man man-db
}

# Debian's package would start a server as it is installed, so it is used only if it is there.
prepare_postgres() {
    local folder=${LANEYARD_POSTGRES_BIN:-}
    [ -n "$folder" ] || folder=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | sed -n '$s,/initdb$,,p')
    if [ -z "${LANEYARD_POSTGRES_BIN:-}" ] && [ ! -x "$folder/initdb" ]; then
        conda_install postgres postgresql=18
        folder=$LANEYARD_LAB/postgres/bin
    fi
    [[ -x $folder/initdb && -x $folder/postgres ]] || fail "$folder (LANEYARD_POSTGRES_BIN) lacks initdb or postgres"
    LANEYARD_POSTGRES_BIN=$(realpath "$folder")
    export LANEYARD_POSTGRES_BIN
}

prepare_captures() {
    [ -n "${LANEYARD_TEST_DATA:-}" ] ||
        fail "the captures suite needs LANEYARD_TEST_DATA, a folder that holds topologies/; see docs/testing.md"
    [ -f "$LANEYARD_TEST_DATA/topologies/expected.json" ] ||
        fail "there is no topologies/expected.json in $LANEYARD_TEST_DATA (LANEYARD_TEST_DATA)"
    # Tests run in their own package's folder.
    LANEYARD_TEST_DATA=$(realpath "$LANEYARD_TEST_DATA")
    need_programs lspci pciutils
}

prepare_drivers() {
    local folder
    for folder in vectors redfish; do
        [ -d "${LANEYARD_TEST_DATA:-/nonexistent}/$folder" ] ||
            fail "the drivers suite needs LANEYARD_TEST_DATA, a folder that holds $folder/; see docs/testing.md"
    done
    LANEYARD_TEST_DATA=$(realpath "$LANEYARD_TEST_DATA")
    install_qemu
    if [ ! -f /usr/include/linux/mctp.h ]; then
        refresh_packages "the kernel's headers"
        apt_install linux-libc-dev
    fi
    pip_install redfish redfish-service-validator==3.1.8
}

prepare_browser() {
    node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(+(a * 100 + b < 2019))' 2>/dev/null ||
        fail "the browser suite needs Node.js 20.19 or later, with npm"
    if [ -z "${CHROMIUM:-}" ] && ! command -v chromium chromium-browser >/dev/null; then
        refresh_packages Chromium
        apt_install chromium fonts-inter
    fi
    # npm writes the second file once it has installed what the first names.
    [ web-ui/node_modules/.package-lock.json -nt web-ui/package-lock.json ] ||
        npm --prefix web-ui ci --silent --ignore-scripts --no-audit --no-fund
}

prepare_storage() {
    need_programs unshare util-linux mount mount
    conda_install storage seaweedfs=4.18 rclone=1.73
}

prepare_kernel() {
    install_qemu
    fetch_guest_files
}
