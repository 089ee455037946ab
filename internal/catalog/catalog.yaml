# url is the publisher's current build, and checksums the publisher's list for it, relative to url.
- name: almalinux:9
  url: https://repo.almalinux.org/almalinux/9/cloud/x86_64/images/AlmaLinux-9-GenericCloud-latest.x86_64.qcow2
  checksums: CHECKSUM
- name: almalinux:10
  url: https://repo.almalinux.org/almalinux/10/cloud/x86_64/images/AlmaLinux-10-GenericCloud-latest.x86_64.qcow2
  checksums: CHECKSUM
# The generic images have the drivers for every bus; the genericcloud ones do not.
- name: debian:12
  url: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-generic-amd64.qcow2
  checksums: SHA512SUMS
- name: debian:13
  url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2
  checksums: SHA512SUMS
- name: fedora:43
  url: https://download.fedoraproject.org/pub/fedora/linux/releases/43/Cloud/x86_64/images/Fedora-Cloud-Base-Generic-43-1.6.x86_64.qcow2
  checksums: https://dl.fedoraproject.org/pub/fedora/linux/releases/43/Cloud/x86_64/images/Fedora-Cloud-43-1.6-x86_64-CHECKSUM
- name: fedora:44
  url: https://download.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images/Fedora-Cloud-Base-Generic-44-1.7.x86_64.qcow2
  checksums: https://dl.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/x86_64/images/Fedora-Cloud-44-1.7-x86_64-CHECKSUM
- name: flatcar:stable
  url: https://stable.release.flatcar-linux.net/amd64-usr/current/flatcar_production_qemu_image.img
  checksums: flatcar_production_qemu_image.img.DIGESTS
- name: rocky:9
  url: https://dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-GenericCloud-Base.latest.x86_64.qcow2
  checksums: Rocky-9-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM
- name: rocky:10
  url: https://dl.rockylinux.org/pub/rocky/10/images/x86_64/Rocky-10-GenericCloud-Base.latest.x86_64.qcow2
  checksums: Rocky-10-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM
- name: ubuntu:22.04
  url: https://cloud-images.ubuntu.com/releases/22.04/release/ubuntu-22.04-server-cloudimg-amd64.img
  checksums: SHA256SUMS
- name: ubuntu:24.04
  url: https://cloud-images.ubuntu.com/releases/24.04/release/ubuntu-24.04-server-cloudimg-amd64.img
  checksums: SHA256SUMS
- name: ubuntu:26.04
  url: https://cloud-images.ubuntu.com/releases/26.04/release/ubuntu-26.04-server-cloudimg-amd64.img
  checksums: SHA256SUMS
