package transfer_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/sim/platter"
)

// flat is a disk in memory that can be made to fail.
type flat struct {
	mu   sync.Mutex
	data []byte
	// written counts bytes. Past cutAt of them, if that is not zero, one write fails.
	written, cutAt int
}

func (f *flat) Map() (transfer.Extents, error) { return transfer.Whole(uint64(len(f.data))), nil }

func (f *flat) Scan(_ transfer.Extents, give func(uint64, []byte) error) error {
	f.mu.Lock()
	data := slices.Clone(f.data)
	f.mu.Unlock()
	return transfer.ScanRaw(bytes.NewReader(data), give)
}

func (f *flat) Put(chunk *driverv1.Chunk) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.written += len(chunk.GetData()); f.cutAt > 0 && f.written > f.cutAt {
		f.cutAt = 0
		return driver.Errorf(driver.ErrUnavailable, "cut")
	}
	clear(f.data[chunk.GetOffset():][:chunk.GetZeros()])
	copy(f.data[chunk.GetOffset():], chunk.GetData())
	return nil
}

func (*flat) Sync() error  { return nil }
func (*flat) Close() error { return nil }

func serving(f *flat) transfer.Service {
	return transfer.Service{
		OpenDisk:    func(context.Context, *driverv1.DiskRef, string) (transfer.Disk, error) { return f, nil },
		OpenLanding: func(context.Context, *driverv1.DiskRef, bool) (transfer.Landing, error) { return f, nil },
	}
}

const blocks = 80

// someDisk has runs of data and of zeros, and may end within a block.
func someDisk(t *rapid.T, size int) []byte {
	data := make([]byte, size)
	for range rapid.IntRange(0, 6).Draw(t, "runs") {
		from := rapid.IntRange(0, size-1).Draw(t, "from")
		copy(data[from:], bytes.Repeat([]byte{rapid.Byte().Draw(t, "value")}, rapid.IntRange(1, size/2).Draw(t, "length")))
	}
	return data
}

func orderFor(size int) *driverv1.CopyOrder {
	return &driverv1.CopyOrder{From: &driverv1.DiskPart{Disk: &driverv1.DiskRef{}, Extents: transfer.Whole(uint64(size))}, To: &driverv1.DiskRef{LandingBytes: uint64(size)}}
}

func quietly(*driverv1.CopyDiskResponse) {}

func stageIn(dir string) *driverv1.Stage {
	return &driverv1.Stage{Folder: "drover-" + strings.Repeat("a", 32), Store: &driverv1.Stage_Directory{Directory: dir}}
}

// staged is a copy in its two halves.
func staged(ctx context.Context, order *driverv1.CopyOrder, from, to *flat, between func()) error {
	out, in := proto.CloneOf(order), proto.CloneOf(order)
	out.To, out.Resume, in.From.Disk = nil, 0, nil
	if err := transfer.Copy(ctx, out, serving(from), nil, quietly); err != nil {
		return err
	}
	between()
	return transfer.Copy(ctx, in, nil, serving(to), quietly)
}

func TestACopyChangesItsExtentsAndNothingElse(t *testing.T) {
	check.Seeded(t, 1)
	ctx, dir := t.Context(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		size := blocks*transfer.Block - 512*rapid.IntRange(0, 2).Draw(t, "short")
		from, to, order := &flat{data: someDisk(t, size)}, &flat{data: someDisk(t, size)}, orderFor(size)
		var extents transfer.Extents
		for _, block := range slices.Sorted(slices.Values(rapid.SliceOfN(rapid.Uint64Range(0, blocks-1), 1, 4).Draw(t, "starts"))) {
			extents = extents.With(block*transfer.Block+1, rapid.Uint64Range(1, 40*transfer.Block).Draw(t, "span"))
		}
		order.From.Extents, order.From.Compress = extents.Between(0, uint64(size)), rapid.Bool().Draw(t, "compress")
		order.Resume = transfer.Block * rapid.Uint64Range(0, blocks/4).Draw(t, "resume")
		want := slices.Clone(to.data)
		for _, e := range extents.Between(order.GetResume(), uint64(size)) {
			copy(want[e.GetOffset():], from.data[e.GetOffset():][:e.GetLength()])
		}
		if rapid.Bool().Draw(t, "staged") {
			order.Stage = stageIn(dir)
			check.OK(t, staged(ctx, order, from, to, func() {}))
		} else {
			check.OK(t, transfer.Copy(ctx, order, serving(from), serving(to), quietly))
		}
		check.That(t, bytes.Equal(to.data, want), "the landing holds other data")
	})
}

func TestADigestTellsAnyChangeButBlankSpaceAtTheEnd(t *testing.T) {
	digest := func(data []byte) string {
		return check.Must(serving(&flat{data: data}).DigestDisk(t.Context(), &driverv1.DiskPart{}))(t)
	}
	data := append(make([]byte, transfer.Block), 1, 2, 3)
	check.Equal(t, digest(data), fmt.Sprintf("%x", sha256.Sum256(slices.Concat([]byte{0, 0, 0, 0, 0, 1, 0, 0, 1, 2, 3}, make([]byte, transfer.Block-3)))))
	check.Equal(t, digest(slices.Concat(data, make([]byte, 5<<20))), digest(data))
	for _, other := range [][]byte{data[transfer.Block:], data[:len(data)-1], slices.Concat(data, make([]byte, 5<<20), []byte{1})} {
		check.That(t, digest(other) != digest(data), "a disk of %d bytes has the same digest", len(other))
	}
}

func TestABrokenCopyReportsNoMoreThanHasArrived(t *testing.T) {
	const size = 8 << 20
	from, to, order := &flat{data: bytes.Repeat([]byte{7}, size)}, &flat{data: make([]byte, size), cutAt: 5 << 20}, orderFor(size)
	report := func(r *driverv1.CopyDiskResponse) { order.Resume = r.GetResume() }
	check.Is(t, transfer.Copy(t.Context(), proto.CloneOf(order), serving(from), serving(to), report), driver.ErrUnavailable)
	check.OK(t, transfer.Copy(t.Context(), proto.CloneOf(order), serving(from), serving(to), report))
	check.That(t, bytes.Equal(to.data, from.data) && order.GetResume() == size, "the copy ended at %d with other data", order.GetResume())
}

func TestAStageThatIsDamagedOrNotOursIsRefused(t *testing.T) {
	const size = 20 << 20
	dir, order := t.TempDir(), orderFor(size)
	order.Stage = stageIn(dir)
	for _, harm := range []func(string) error{os.Remove, func(name string) error { return os.Truncate(name, 1<<20) }} {
		check.Fails(t, staged(t.Context(), order, &flat{data: bytes.Repeat([]byte{7}, size)}, &flat{data: make([]byte, size)}, func() {
			check.OK(t, harm(check.Must(filepath.Glob(dir + "/*/*"))(t)[1]))
		}), "damaged or gone")
	}
	for _, folder := range []string{"", ".", "precious", "../" + order.GetStage().GetFolder()} {
		stage := stageIn(dir)
		stage.Folder = folder
		check.Is(t, transfer.Copy(t.Context(), &driverv1.CopyOrder{Stage: stage}, nil, nil, quietly), driver.ErrInvalid)
	}
	check.OK(t, transfer.Copy(t.Context(), &driverv1.CopyOrder{Stage: order.GetStage()}, nil, nil, quietly))
	check.Equal(t, host.Entries(t, dir), nil)
}

func TestAStreamThatIsCutOrSpoiltIsNoDisk(t *testing.T) {
	const size = 4<<20 + 512
	var stream bytes.Buffer
	check.OK(t, platter.Store(t.TempDir()).Send(&stream, platter.Disk{Size: size, Writes: []string{"write -P 7 64k 3M", "write -P 8 4M 512"}}, "vmdk", "-o", "subformat=streamOptimized"))
	grains := len(bytes.TrimRight(stream.Bytes(), "\x00"))
	whole := append(stream.Bytes(), make([]byte, 1024)...)
	scan := func(stream []byte, size uint64) ([]byte, error) {
		data := make([]byte, size)
		return data, transfer.ScanVMDK(bytes.NewReader(stream), size, func(offset uint64, part []byte) error { copy(data[offset:], part); return nil })
	}
	want := slices.Concat(make([]byte, 64<<10), bytes.Repeat([]byte{7}, 3<<20), make([]byte, 960<<10), bytes.Repeat([]byte{8}, 512))
	check.That(t, bytes.Equal(check.Must(scan(whole, size))(t), want), "the stream gives other data")
	check.Fails(t, check.Err(scan(whole, 2*size)), "another size")
	check.Fails(t, check.Err(scan(make([]byte, 1024), size)), "no stream-optimized VMDK")
	for _, length := range []int{0, 600, grains &^ 511, grains - 1, (grains + 511) &^ 511} {
		check.Is(t, check.Err(scan(whole[:length], size)), driver.ErrUnavailable)
	}
	whole[grains-1] ^= 1
	check.Is(t, check.Err(scan(whole, size)), driver.ErrUnavailable, "checksum")

	cut := io.MultiReader(bytes.NewReader(want), iotest.ErrReader(io.ErrUnexpectedEOF))
	check.Is(t, transfer.ScanRaw(cut, func(uint64, []byte) error { return nil }), driver.ErrUnavailable)
}
