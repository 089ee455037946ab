package checksum_test

import (
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/checksum"
	"github.com/drover-vm/drover/test/check"
)

var md5, sha256, sha512 = strings.Repeat("a", 32), strings.Repeat("b", 64), strings.Repeat("c", 128)

// lists have the shapes of the catalog's publishers', and give this for disk.img.
var lists = map[string]string{
	sha512 + "  other.img\n" + sha256 + " *disk.img\n":                                                       "sha256:" + sha256,
	"\ufeff" + strings.ToUpper(sha512) + "  ./disk.img\r\n":                                                  "sha512:" + sha512,
	"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# disk.img: 5 bytes\nSHA256 (disk.img) = " + sha256: "sha256:" + sha256,
	"# MD5 HASH\n" + md5 + "  disk.img\n# SHA512 HASH\n" + sha512 + "  disk.img\n" + sha256 + "  disk.img":   "sha512:" + sha512,
	sha256 + "  disk.img.xz\n" + sha256 + "  old-disk.img\n<html>":                                           "",
}

func TestLookup(t *testing.T) {
	for list, want := range lists {
		check.Equal(t, checksum.Lookup([]byte(list), "disk.img"), want)
	}
}

func FuzzLookup(f *testing.F) {
	for list := range lists {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		sum := checksum.Lookup([]byte(list), "disk.img")
		check.Equal(t, check.Must(checksum.Parse(sum, ""))(t), sum)
		_, digits, _ := strings.Cut(sum, ":")
		check.Contains(t, strings.ToLower(list), digits)
	})
}
