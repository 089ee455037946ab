#!/usr/bin/env bash
# Packs bin/drover for release into the directory given. The image takes its other programs from this Debian host.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
out=$(realpath -m "$1")
version=$(sed -n 's/^appVersion: //p' charts/drover/Chart.yaml)
arch=$(go env GOARCH)
name=drover_${version}_linux_$arch
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
pack() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$@"; }

echo "==> The archive and the .deb"
usr=$work/deb/usr
install -D -t "$usr/bin" bin/drover bin/drover-agent
ln -s drover "$usr/bin/kubectl-drover"
ln -s drover "$usr/bin/kubectl_complete-drover"
install -D -m 644 -t "$usr/lib/systemd/system" packaging/*.service
install -D -m 644 LICENSE "$usr/share/doc/drover/copyright"
cp -r README.md docs "$usr/share/doc/drover"
for place in bash:bash-completion/completions/drover zsh:zsh/vendor-completions/_drover fish:fish/vendor_completions.d/drover.fish; do
	bin/drover completion "${place%%:*}" | install -D -m 644 /dev/stdin "$usr/share/${place#*:}"
done
install -D -t "$work/deb/DEBIAN" packaging/{postinst,prerm}
sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk "$usr" | cut -f1)/" packaging/control >"$work/deb/DEBIAN/control"
dpkg-deb -Zgzip --root-owner-group --build "$work/deb" "$out/$name.deb" >/dev/null
# The archive may be unpacked anywhere, so its units look for the program by name.
sed -i 's,/usr/bin/drover,drover,' "$usr"/lib/systemd/system/*
pack -C "$work/deb" --transform "s,^usr,$name," -czf "$out/$name.tar.gz" usr

echo "==> The chart"
pack -C charts --dereference --exclude '*.go' -czf "$out/drover-$version.tgz" drover

echo "==> The images and the SBOM"
# take ROOT PROGRAM... copies programs with their libraries, and records their packages.
take() {
	local root=$1 file real package
	shift
	for file in "$@" $(ldd "$@" 2>/dev/null | grep -P '^\t' | grep -o '/[^ ]*' | sort -u); do
		install -D "$file" "$root$file"
		# dpkg knows a file under /lib or /usr/lib, whichever its package had.
		real=$(realpath "$file")
		{ dpkg-query -S "$real" 2>/dev/null || dpkg-query -S "${real#/usr}"; } | grep -v '^diversion' | cut -d: -f1
	done | sort -u | tee -a "$work/packages" | while read -r package; do
		install -D -m 644 {,"$root"}"/usr/share/doc/$package/copyright"
		# Scanners for vulnerabilities look here.
		dpkg-query -s "$package" | install -D -m 644 /dev/stdin "$root/var/lib/dpkg/status.d/$package"
	done
}
root=$work/root
take "$root" /usr/bin/{qemu-img,qemu-nbd,xz} /usr/share/doc/ca-certificates/copyright
install -D -m 644 {,"$root"}/etc/os-release
# The host's own bundle may hold authorities that only this host trusts.
cat /usr/share/ca-certificates/mozilla/*.crt | install -D -m 644 /dev/stdin "$root/etc/ssl/certs/ca-certificates.crt"
echo 'drover:x:65532:65532::/var/lib/drover:/sbin/nologin' >"$root/etc/passwd"
install -d -m 1777 "$root/tmp" "$root/var/lib/drover"
go run ./hack/dist tiny "$root/usr/share/cache/drover/tiny"
pack -C "$root" -cf "$work/base.tar" .
pack -C "$work/deb" -cf "$work/drover.tar" usr/bin/drover usr/share/doc/drover/copyright

# Nodes for sandboxes get an image of their own, so that the manager's has no emulator.
node=$work/node
take "$node" /usr/bin/{qemu-system-x86_64,sqfstar} /usr/sbin/mke2fs /etc/mke2fs.conf /usr/lib/*/qemu/accel-tcg-x86_64.so /usr/share/qemu/{pvh,kvmvapic}.bin /usr/share/seabios/bios-microvm.bin
install -D -t "$node/usr/bin" bin/drover-agent
go run ./hack/dist micro "$node/usr/share/cache/drover/tiny"
pack -C "$node" -cf "$work/node.tar" .

image() {
	go run ./hack/dist image "localhost/$1:$version" "$work/$1" "${@:3}"
	pack -C "$work/$1" -cf "$out/$name.$2" oci-layout index.json blobs
}
image drover oci.tar "$work"/{base,drover}.tar
image drover-sandboxes sandboxes-oci.tar "$work"/{base,node,drover}.tar
sort -u "$work/packages" | xargs dpkg-query -W | go run ./hack/dist sbom bin/drover "$version" >"$out/$name.cdx.json"

cd "$out"
sha256sum "$name".* "drover-$version.tgz" | tee SHA256SUMS
