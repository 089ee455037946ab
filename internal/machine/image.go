package machine

import (
	"cmp"
	"encoding/hex"
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Image returns what a driver needs to prepare a VMImage.
func Image(image *api.VMImage) (*driverv1.Image, Refusals) {
	spec, source := &image.Spec, &image.Spec.Source
	refusals := pendingInImage(spec)
	resolved := &driverv1.Image{Ref: &driverv1.ImageRef{Namespace: image.Namespace, Name: image.Name}}
	if arch := orZero(spec.Metadata).Architecture; departs(arch, "amd64") && arch != "x86_64" {
		refusals.add(Unsupported, "spec.metadata.architecture", "guests run on x86-64 only")
	}

	file := orZero(source.Libvirt)
	switch {
	case source.Builtin != "" && file.Path != "":
		refusals.add(Invalid, "spec.source", "give builtin or libvirt.path, not both")
	case source.Builtin != "":
		resolved.Source = &driverv1.Image_Builtin{Builtin: source.Builtin}
	case file.Path != "":
		checksum := ""
		if validate := orZero(spec.Prepare).ValidateChecksum; validate == nil || *validate {
			checksum = normalChecksum(&refusals, "spec.source.libvirt.checksum", file.Checksum, file.ChecksumType)
		}
		resolved.Source = &driverv1.Image_File{File: &driverv1.ImageFile{
			Path: file.Path, Format: string(cmp.Or(file.Format, api.ImageFormatQCOW2)), Checksum: checksum,
		}}
	default:
		// Beside a source that can be used, the sections of other hypervisors are passed over.
		refusals.pending(source.VSphere != nil, "spec.source.vsphere")
		refusals.pending(source.Proxmox != nil, "spec.source.proxmox")
		refusals.pending(source.DataVolume != nil, "spec.source.dataVolume")
		if len(refusals) == 0 {
			refusals.add(Invalid, "spec.source", "give builtin or libvirt.path")
		}
	}
	return resolved, refusals
}

var digestBytes = map[api.ChecksumType]int{api.ChecksumMD5: 16, api.ChecksumSHA1: 20, api.ChecksumSHA256: 32, api.ChecksumSHA512: 64}

// normalChecksum takes either letter case, and a prefix that names the algorithm.
func normalChecksum(refusals *Refusals, path, checksum string, algorithm api.ChecksumType) string {
	checksum, algorithm = strings.ToLower(strings.TrimSpace(checksum)), cmp.Or(algorithm, api.ChecksumSHA256)
	if checksum == "" {
		return ""
	}
	if prefix, digits, found := strings.Cut(checksum, ":"); found {
		algorithm, checksum = api.ChecksumType(prefix), digits
	}
	size, known := digestBytes[algorithm]
	if digest, err := hex.DecodeString(checksum); !known {
		refusals.add(Invalid, path, "its prefix must be md5, sha1, sha256 or sha512")
	} else if err != nil || len(digest) != size {
		refusals.add(Invalid, path, "a checksum of type %s is %d hex digits", algorithm, 2*size)
	}
	return string(algorithm) + ":" + checksum
}
