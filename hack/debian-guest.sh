#!/usr/bin/env bash
# Assembles the guest of the long tests in the file $1, unless that is newer than this: Debian 12 as its generic cloud images have it, with
# GRUB, drivers for emulated hardware, cloud-init and sshd and without a guest agent. It reads only a NoCloud seed, so it looks for no metadata service.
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
	--include=linux-image-amd64,grub2-common,grub-pc-bin,systemd-sysv,udev,dbus,cloud-init,cloud-guest-utils,netplan.io,openssh-server,sudo,e2fsprogs,iproute2,nftables \
	--customize-hook='
		printf "datasource_list: [NoCloud, None]\nlocale: false\n" >"$1/etc/cloud/cloud.cfg.d/90-seed.cfg"
		echo "LABEL=root / ext4 defaults 0 0" >"$1/etc/fstab"
		echo localhost >"$1/etc/hostname"
		: >"$1/etc/machine-id"
		: >"$1/etc/resolv.conf"
		rm "$1"/etc/ssh/ssh_host_*
		printf "%s\n" virtio_pci virtio_blk ahci sym53c8xx sd_mod crc32c_generic ext4 >>"$1/etc/initramfs-tools/modules"
		echo MODULES=list >"$1/etc/initramfs-tools/conf.d/few"
		echo "GRUB_CMDLINE_LINUX=\"console=tty0 console=ttyS0 quiet\" GRUB_TIMEOUT=0" >"$1/etc/default/grub"
		mkdir -p "$1/boot/grub"
		cp -r "$1/usr/lib/grub/i386-pc" "$1/boot/grub"
		chroot "$1" sh -ec "update-initramfs -u; grub-mkimage -O i386-pc -p \(,msdos1\)/boot/grub -o /boot/core.img biosdisk part_msdos ext2"
		printf "linux /vmlinuz root=LABEL=root console=tty0 console=ttyS0 quiet\ninitrd /initrd.img\nboot\n" >"$1/boot/grub/grub.cfg"
		chroot "$1" systemctl enable systemd-networkd' \
	bookworm root.tar

truncate --size 2G disk.raw
echo '1MiB,,83,*' | sfdisk --quiet disk.raw
mkdir root
fakeroot sh -ec 'tar -xf root.tar -C root; mke2fs -q -F -t ext4 -L root -d root -E offset=1048576,nodiscard disk.raw 2047M'
dd if=root/boot/grub/i386-pc/boot.img of=disk.raw bs=440 count=1 conv=notrunc status=none
dd if=root/boot/core.img of=disk.raw seek=1 conv=notrunc status=none
qemu-img convert -f raw -O qcow2 disk.raw "$target.new"
mv "$target.new" "$target"
