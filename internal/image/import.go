package image

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/tool"
)

var algorithms = map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}

// importFile checks f and stores its content under its SHA-256, which it returns.
func (s *Store) importFile(ctx context.Context, f *os.File, format, checksum string) (string, error) {
	before, err := stampOf(f)
	if err != nil {
		return "", err
	}
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if err := disk.Gate(f, info.Size(), format); err != nil {
		return "", driver.Errorf(driver.ErrInvalid, "the file cannot be used: %w", err)
	}
	digest, err := verify(ctx, f, checksum)
	if err != nil {
		return "", err
	}
	// VMs may be built on the file that is there, so it is never replaced.
	if _, err := os.Stat(s.path(digest)); err == nil {
		return digest, nil
	}

	dir, err := os.MkdirTemp(string(s.Scratch), "import")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	staged := filepath.Join(dir, "image.qcow2")
	if err := convert(ctx, f, format, staged); err != nil {
		return "", err
	}
	if after, err := stampOf(f); err != nil || after != before {
		return "", errors.New("the file changed while it was imported; let its copy finish")
	}
	if err := os.Chmod(staged, 0o400); err != nil {
		return "", err
	}
	s.publishing.Lock()
	defer s.publishing.Unlock()
	if _, err := os.Stat(s.path(digest)); err == nil {
		return digest, nil
	}
	return digest, durable.Publish(staged, s.path(digest))
}

// verify returns the SHA-256 of r, which must also have checksum if that is not empty.
func verify(ctx context.Context, r io.Reader, checksum string) (string, error) {
	name, want, _ := strings.Cut(checksum, ":")
	digest := sha256.New()
	check, sink := digest, io.Writer(digest)
	if checksum != "" && name != "sha256" {
		algorithm, known := algorithms[name]
		if !known {
			return "", driver.Errorf(driver.ErrInvalid, "%q is not a checksum algorithm", name)
		}
		check = algorithm()
		sink = io.MultiWriter(digest, check)
	}
	for {
		if _, err := io.CopyN(sink, r, 16<<20); errors.Is(err, io.EOF) {
			break
		} else if err := errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
	}
	if got := hex.EncodeToString(check.Sum(nil)); checksum != "" && got != want {
		return "", driver.Errorf(driver.ErrInvalid, "the file has the %s checksum %s and not %s; fetch it again, or correct the checksum", name, got, want)
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}

// checkedFile is the name under which qemu-img gets the descriptor that was checked. The file's own could be pointed
// elsewhere since.
const checkedFile = "/dev/fd/3"

func qemuImgOn(ctx context.Context, f *os.File, args ...string) *exec.Cmd {
	cmd := disk.QemuImg.Command(ctx, args...)
	cmd.ExtraFiles = []*os.File{f}
	return cmd
}

// checkWhole refuses a qcow2 file that has lost its end, which qemu-img convert would fill with zeros unasked.
func checkWhole(ctx context.Context, f *os.File) error {
	const onlyLeaks = 3
	cmd := qemuImgOn(ctx, f, "check", "--force-share", "-f", "qcow2", checkedFile)
	err := cmd.Run()
	switch code := cmd.ProcessState.ExitCode(); {
	case code == 0 || code == onlyLeaks:
		return nil
	case code > 0:
		return driver.Errorf(driver.ErrInvalid, "the file is damaged or cut short; fetch it again, or see: qemu-img check")
	}
	return err
}

func convert(ctx context.Context, f *os.File, format, target string) error {
	if format == "qcow2" {
		if err := checkWhole(ctx, f); err != nil {
			return err
		}
	}
	if _, err := tool.Output(qemuImgOn(ctx, f, "convert", "-f", format, "-O", "qcow2", checkedFile, target)); err != nil {
		return fmt.Errorf("import the file: %w", err)
	}
	return nil
}
