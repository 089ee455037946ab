package fetch

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"path"

	"github.com/drover-vm/drover/internal/checksum"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/urlguard"
)

// Listed returns the checksum that the list at listURL gives for the file at fileURL.
func (c Client) Listed(ctx context.Context, listURL, fileURL string) (string, error) {
	file, err := url.Parse(fileURL)
	if err != nil {
		return "", driver.Errorf(driver.ErrInvalid, "the URL is malformed: %w", urlguard.Cause(err))
	}
	c.Verified = false
	download, err := c.Get(ctx, listURL)
	if err != nil {
		return "", err
	}
	defer func() { _ = download.Close() }()
	list, err := io.ReadAll(io.LimitReader(download, checksum.MaxListBytes))
	if err != nil {
		return "", fmt.Errorf("read the checksum file: %w", err)
	}
	sum := checksum.Lookup(list, path.Base(file.Path))
	if sum == "" {
		return "", driver.Errorf(driver.ErrInvalid, "the checksum file %s does not list %s", urlguard.Redact(listURL), path.Base(file.Path))
	}
	return sum, nil
}
