#!/usr/bin/env bash
# Installs whichever of the host programs that Drover runs are missing, and says so.
# With the argument "test" or "long" it adds those of make test, or of make test-long and make bench.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if ! (cd "$(dirname "$0")/.." && go list -m >/dev/null); then
	echo "Drover needs Go 1.26 or later; get it from https://go.dev/dl" >&2
	exit 1
fi

missing=()
need() {
	while read -r program package; do
		[[ $program = /* && -e $program ]] || command -v "$program" >/dev/null || missing+=("$package")
	done
}
[ "${1-}" != test ] && [ "${1-}" != long ] || need <<'END'
bzip2 bzip2
ip iproute2
zstd zstd
libvirtd libvirt-daemon
/usr/lib/x86_64-linux-gnu/libvirt/connection-driver/libvirt_driver_qemu.so libvirt-daemon-driver-qemu
/etc/libvirt/nwfilter/clean-traffic.xml libvirt-daemon-config-nwfilter
dnsmasq dnsmasq-base
iptables iptables
sshd openssh-server
chromium chromium
END
[ "${1-}" != long ] || need <<'END'
mmdebstrap mmdebstrap
/usr/share/keyrings/debian-archive-keyring.gpg debian-archive-keyring
fakeroot fakeroot
sfdisk fdisk
ssh openssh-client
curl curl
openssl openssl
cc gcc
nc netcat-openbsd
swtpm_setup swtpm-tools
virt-v2v-in-place virt-v2v
virt-customize guestfs-tools
nbdkit nbdkit
/vmlinuz linux-image-amd64
END
need <<'END'
qemu-system-x86_64 qemu-system-x86
qemu-img qemu-utils
syslinux syslinux
mcopy mtools
mkfs.fat dosfstools
mke2fs e2fsprogs
sqfstar squashfs-tools
xz xz-utils
swtpm swtpm
nft nftables
npm npm
/usr/share/OVMF ovmf
END

# The tiny guest is assembled from packages that apt must be able to find, once.
needs_index=false
[ -d "${XDG_CACHE_HOME:-$HOME/.cache}/drover/tiny/packages" ] || needs_index=true
if [ ${#missing[@]} -eq 0 ] && ! $needs_index; then exit 0; fi

if ! command -v apt-get >/dev/null; then
	echo "This set-up needs Debian or Ubuntu. Elsewhere, install QEMU, run 'make build' and use an image file." >&2
	exit 1
fi
as_root=()
if [ "$(id -u)" -ne 0 ]; then
	as_root=(sudo)
	# Nobody is asked for a password when there is nothing to install and apt has an index already.
	if [ ${#missing[@]} -eq 0 ] && apt-cache show qemu-guest-agent >/dev/null 2>&1; then exit 0; fi
fi

echo "==> Refreshing the package index"
"${as_root[@]}" apt-get update -qq
if [ ${#missing[@]} -gt 0 ]; then
	echo "==> Installing ${missing[*]}"
	# Tests start daemons of their own, so installing must not open this machine to logins.
	if [[ " ${missing[*]} " = *" openssh-server "* ]]; then
		echo "==> Keeping the system's sshd off; remove /etc/ssh/sshd_not_to_be_run to let it start"
		"${as_root[@]}" install -D -m 644 /dev/null /etc/ssh/sshd_not_to_be_run
	fi
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
fi
