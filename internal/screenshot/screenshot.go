// Package screenshot takes a picture of a VM's screen, as a VNC viewer that needs no password. It imports nothing else
// of Drover's.
package screenshot

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"image"
	"image/draw"
	"image/jpeg"
	"io"
	"time"
)

const (
	patience = 10 * time.Second
	// A guest chooses its screen's size, up to maxSide. The picture is scaled down to at most width, and kept under maxBytes.
	maxSide, width, maxBytes = 4096, 1280, 96 << 10
)

var errUnclear = errors.New("the screen is not understood")

// Take returns a JPEG. join carries the protocol, until its context ends.
func Take(ctx context.Context, join func(_ context.Context, in io.Reader, out io.Writer) error) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	in, asking := io.Pipe()
	shown, out := io.Pipe()
	context.AfterFunc(ctx, func() { _, _ = in.CloseWithError(ctx.Err()), shown.CloseWithError(ctx.Err()) })
	go func() { out.CloseWithError(cmp.Or(join(ctx, in, out), io.EOF)); cancel() }()
	screen, err := (&viewer{in: bufio.NewReader(shown), out: asking}).look()
	if err != nil {
		return nil, err
	}
	var picture bytes.Buffer
	for factor := 1 + (screen.Rect.Dx()-1)/width; picture.Len() == 0 || picture.Len() > maxBytes; factor++ {
		picture.Reset()
		if err := jpeg.Encode(&picture, shrunk(screen, factor), &jpeg.Options{Quality: 60}); err != nil {
			return nil, err
		}
	}
	return picture.Bytes(), nil
}

func shrunk(screen *image.RGBA, factor int) image.Image {
	small := image.NewRGBA(image.Rect(0, 0, max(screen.Rect.Dx()/factor, 1), max(screen.Rect.Dy()/factor, 1)))
	for y := range small.Rect.Dy() {
		for x := range small.Rect.Dx() {
			small.Set(x, y, screen.At(x*factor, y*factor))
		}
	}
	return small
}

// viewer keeps its first error, and does nothing after that.
type viewer struct {
	in  io.Reader
	out io.Writer
	err error
}

func (v *viewer) read(into any) {
	if v.err == nil {
		v.err = binary.Read(v.in, binary.BigEndian, into)
	}
}

func (v *viewer) write(values ...any) {
	var message []byte
	for _, value := range values {
		message, _ = binary.Append(message, binary.BigEndian, value)
	}
	if v.err == nil {
		_, v.err = v.out.Write(message)
	}
}

func (v *viewer) look() (*image.RGBA, error) {
	const noPassword, shared, setPixelFormat, setEncodings, askForUpdate = 1, 1, 0, 2, 3
	var (
		version [12]byte
		ways    uint8
		refusal uint32
		desktop struct {
			Width, Height uint16
			Format        [16]byte
			NameLength    uint32
		}
	)
	v.read(&version)
	v.write([]byte("RFB 003.008\n"))
	v.read(&ways)
	v.read(make([]byte, ways))
	v.write([]byte{noPassword})
	v.read(&refusal)
	v.write([]byte{shared})
	if v.read(&desktop); v.err != nil || refusal != 0 || max(desktop.Width, desktop.Height) > maxSide || desktop.NameLength > 1<<16 {
		return nil, cmp.Or(v.err, errUnclear)
	}
	v.read(make([]byte, desktop.NameLength))
	// These are 32 bits for each pixel, as image.RGBA has them, and raw data alone.
	v.write([]byte{setPixelFormat, 0, 0, 0, 32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 0, 8, 16, 0, 0, 0}, []byte{setEncodings, 0, 0, 1, 0, 0, 0, 0},
		[]byte{askForUpdate, 0, 0, 0, 0, 0}, desktop.Width, desktop.Height)
	screen := image.NewRGBA(image.Rect(0, 0, int(desktop.Width), int(desktop.Height)))
	return screen, v.update(screen)
}

func (v *viewer) update(screen *image.RGBA) error {
	var update struct {
		Kind, _    uint8
		Rectangles uint16
	}
	if v.read(&update); update.Kind != 0 {
		return errUnclear
	}
	for range update.Rectangles {
		var r struct {
			X, Y, Width, Height uint16
			Encoding            int32
		}
		v.read(&r)
		part := image.Rect(0, 0, int(r.Width), int(r.Height)).Add(image.Pt(int(r.X), int(r.Y)))
		if v.err != nil || r.Encoding != 0 || !part.In(screen.Rect) {
			return cmp.Or(v.err, errUnclear)
		}
		pixels := image.NewRGBA(part)
		v.read(pixels.Pix)
		draw.Draw(screen, part, pixels, part.Min, draw.Src)
	}
	return v.err
}
