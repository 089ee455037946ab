package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/drover-vm/drover/internal/tool"
)

// maxWindow is what `zstd --long` uses, and twice what `xz -9` does.
const maxWindow = 128 << 20

// xz is a program because it is several times as fast as Go's libraries, and can be held to a limit of memory.
var xz = tool.Program{Name: "xz", Package: "xz-utils"}

type decoder struct {
	io.Reader

	close func()
}

func (d *decoder) Close() { d.close() }

// decompress returns nil if r is not compressed.
func decompress(ctx context.Context, r *bufio.Reader) (*decoder, error) {
	head, err := peek(r)
	if err != nil {
		return nil, err
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b\x08"):
		plain, err := gzip.NewReader(r)
		if err != nil {
			return nil, damaged("gzip stream", err)
		}
		return &decoder{blamed{plain, "gzip stream"}, func() {}}, nil
	case starts("BZh") && len(head) > 10 && string(head[4:10]) == "1AY&SY":
		return &decoder{blamed{bzip2.NewReader(r), "bzip2 stream"}, func() {}}, nil
	case starts("\x28\xb5\x2f\xfd"), starts("\x50\x2a\x4d\x18"):
		plain, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return &decoder{blamed{plain, "zstd stream"}, plain.Close}, nil
	case starts("\xfd7zXZ\x00"):
		return runXZ(ctx, r)
	}
	return nil, nil
}

func runXZ(ctx context.Context, r io.Reader) (*decoder, error) {
	cmd := xz.Command(ctx, "--decompress", "--threads=1", fmt.Sprint("--memlimit-decompress=", maxWindow+1<<20))
	cmd.Stdin = r
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	wait, err := tool.Start(cmd)
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	p := &piped{out: out, wait: sync.OnceValue(wait)}
	return &decoder{blamed{p, "xz stream"}, func() { _, _ = cmd.Process.Kill(), p.wait() }}, nil
}

// piped is a program's output, which has ended well only if the program has.
type piped struct {
	out  io.Reader
	wait func() error
	end  error
}

func (p *piped) Read(b []byte) (n int, _ error) {
	if p.end == nil {
		if n, p.end = p.out.Read(b); errors.Is(p.end, io.EOF) && p.wait() != nil {
			p.end = p.wait()
		}
	}
	return n, p.end
}
