#!/usr/bin/env bash
# Assembles the guest of the long tests in the file $1, unless that is newer than this: Debian 12 as its generic cloud images have it, with
# drivers for emulated hardware, cloud-init and sshd and without a guest agent. It reads only a NoCloud seed, so it looks for no metadata service.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[ ! "$1" -nt "$0" ] || exit 0
mkdir -p "$(dirname "$1")"
target=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "==> Assembling a Debian guest"
# shellcheck disable=SC2016 # The hook's $1 is the new root.
mmdebstrap --quiet --variant=minbase --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include=linux-image-amd64,systemd-sysv,udev,dbus,cloud-init,cloud-guest-utils,netplan.io,openssh-server,sudo,e2fsprogs,iproute2,nftables \
	--customize-hook='
		printf "datasource_list: [NoCloud, None]\nlocale: false\n" >"$1/etc/cloud/cloud.cfg.d/90-seed.cfg"
		echo "LABEL=root / ext4 defaults 0 0" >"$1/etc/fstab"
		echo localhost >"$1/etc/hostname"
		: >"$1/etc/machine-id"
		: >"$1/etc/resolv.conf"
		rm "$1"/etc/ssh/ssh_host_*
		chroot "$1" systemctl enable systemd-networkd' \
	bookworm root.tar

truncate --size 2G disk.raw
dd if=/usr/lib/SYSLINUX/mbr.bin of=disk.raw conv=notrunc status=none
printf '1MiB,63MiB,0e,*\n64MiB,,83\n' | sfdisk --quiet disk.raw
mkdir root
fakeroot sh -ec 'tar -xf root.tar -C root; mke2fs -q -F -t ext4 -L root -d root -E offset=67108864,nodiscard disk.raw 1984M'
cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
printf 'DEFAULT a\nLABEL a\nKERNEL /vmlinuz\nINITRD /initrd\nAPPEND root=LABEL=root console=ttyS0 quiet\n' >syslinux.cfg
mkfs.fat -F 16 -s 16 --offset 2048 disk.raw 64512 >/dev/null 2>&1
mcopy -i disk.raw@@1M vmlinuz initrd syslinux.cfg ::
syslinux --offset 1048576 --install disk.raw
qemu-img convert -f raw -O qcow2 disk.raw "$target.new"
mv "$target.new" "$target"
