#!/usr/bin/env bash
# Installs whichever of the host programs that Drover runs are missing, and says so.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if ! (cd "$(dirname "$0")/.." && go list -m >/dev/null); then
	echo "Drover needs Go 1.26 or later; get it from https://go.dev/dl" >&2
	exit 1
fi

missing=()
while read -r program package; do
	command -v "$program" >/dev/null || missing+=("$package")
done <<'END'
qemu-system-x86_64 qemu-system-x86
qemu-img qemu-utils
syslinux syslinux
mcopy mtools
mkfs.fat dosfstools
mke2fs e2fsprogs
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
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
fi
