package catalog_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/catalog"
	"github.com/drover-vm/drover/test/check"
)

func TestEveryEntryIsFoundAndVerifiedOverTLS(t *testing.T) {
	for _, entry := range catalog.All() {
		check.Equal(t, check.Must(catalog.Find(strings.ToUpper(entry.Name)))(t), entry)
		check.That(t, entry.Checksums != entry.URL, "%s has no checksum file", entry.Name)
		for _, address := range []string{entry.URL, entry.Checksums} {
			check.Equal(t, check.Must(url.Parse(address))(t).Scheme, "https")
		}
	}
	check.Fails(t, check.Err(catalog.Find("ubuntu")), "choose from", "ubuntu:24.04")
}
