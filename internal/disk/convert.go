package disk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/tool"
)

// converterMemory bounds a qemu-img that reads a foreign image, whose header says how much to allocate.
const converterMemory = 1 << 30

// ErrUnreadable marks an image that qemu-img finds fault with.
var ErrUnreadable = errors.New("it is damaged or cut short")

// Extent is an open file that has passed Gate. qemu-img gets the descriptor, as a name could be pointed elsewhere.
type Extent struct {
	File   *os.File
	Format string
	// Part marks a sparse file of a split VMDK, which qemu-img opens only through a descriptor.
	Part bool
}

// Layout is how a converted image is stored.
type Layout struct {
	// Format is qcow2 or raw.
	Format        string
	Compress      bool
	Preallocation string
}

// handTo returns the name under which cmd finds the extent, which is denied any backing file a second time.
func (e Extent) handTo(cmd *exec.Cmd, closeLater func(*os.File)) (string, error) {
	hand := func(f *os.File) string {
		cmd.ExtraFiles = append(cmd.ExtraFiles, f)
		return fmt.Sprint("/dev/fd/", 2+len(cmd.ExtraFiles))
	}
	path := hand(e.File)
	if e.Part {
		fd, err := unix.MemfdCreate("descriptor", unix.MFD_CLOEXEC)
		if err != nil {
			return "", err
		}
		descriptor := os.NewFile(uintptr(fd), "descriptor")
		closeLater(descriptor)
		// The size that counts is the one in the file's own header.
		if _, err := fmt.Fprintf(descriptor, "CID=1\nparentCID=ffffffff\ncreateType=\"twoGbMaxExtentSparse\"\nRW 1 SPARSE %q\n", path); err != nil {
			return "", err
		}
		path = hand(descriptor)
	}
	driver := cmp.Or(map[string]string{"vhd": "vpc", "iso": "raw"}[e.Format], e.Format)
	return fmt.Sprintf(`json:{"driver":%q,"backing":null,"file":{"driver":"file","filename":%q}}`, driver, path), nil
}

// runOn runs qemu-img with args, then the extents, then any target.
func runOn(ctx context.Context, extents []Extent, args []string, target ...string) (*exec.Cmd, []byte, error) {
	cmd := QemuImg.Command(ctx, args...)
	var opened []*os.File
	defer func() {
		for _, f := range opened {
			_ = f.Close()
		}
	}()
	for _, e := range extents {
		name, err := e.handTo(cmd, func(f *os.File) { opened = append(opened, f) })
		if err != nil {
			return cmd, nil, err
		}
		cmd.Args = append(cmd.Args, name)
	}
	cmd.Args = append(cmd.Args, target...)
	out, err := tool.OutputAfter(cmd, func(pid int) {
		_ = unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: converterMemory, Max: converterMemory}, nil)
	})
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil && cmd.ProcessState != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT):
		err = fmt.Errorf("%w (%w)", ErrUnreadable, err)
	}
	return cmd, out, err
}

// Examine returns how much data an extent holds. It refuses one that has lost its end, which a conversion would fill
// with zeros unasked.
func (e Extent) Examine(ctx context.Context) (data uint64, _ error) {
	const onlyLeaks = 3
	if slices.Contains([]string{"qcow2", "vmdk", "vhdx", "vdi"}, e.Format) {
		if cmd, _, err := runOn(ctx, []Extent{e}, []string{"check", "-q"}); err != nil && cmd.ProcessState.ExitCode() != onlyLeaks {
			return 0, err
		}
	}
	_, out, err := runOn(ctx, []Extent{e}, []string{"measure", "--output=json", "-O", "qcow2"})
	if err != nil {
		return 0, err
	}
	var measured struct {
		Required uint64 `json:"required"`
	}
	err = json.Unmarshal(out, &measured)
	return measured.Required, err
}

// Convert writes the extents, one after another, to a new image at target. It is not flushed.
func Convert(ctx context.Context, extents []Extent, layout Layout, target string) error {
	args := []string{"convert", "-O", layout.Format}
	if layout.Compress {
		args = append(args, "-c", "-o", "compression_type=zstd")
	}
	if layout.Preallocation != "" {
		args = append(args, "-o", "preallocation="+layout.Preallocation)
	}
	if layout.Preallocation == "falloc" || layout.Preallocation == "full" {
		// Otherwise the space is given back wherever the source has zeros.
		args = append(args, "-S", "0")
	}
	_, _, err := runOn(ctx, extents, args, target)
	return err
}
