package remote

import (
	"bytes"
	"slices"
)

// chunkBytes keeps a message far below gRPC's limit.
const chunkBytes = 64 << 10

// sender is an io.Writer that makes messages. gRPC may keep one after Send returns, so each gets its own bytes.
type sender func(chunk []byte) error

func (send sender) Write(p []byte) (int, error) {
	written := 0
	for chunk := range slices.Chunk(p, chunkBytes) {
		if err := send(bytes.Clone(chunk)); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// receiver is an io.Reader of messages.
type receiver struct {
	next func() ([]byte, error)
	rest []byte
}

func receive[Message any](stream interface{ Recv() (*Message, error) }, content func(*Message) []byte) *receiver {
	return &receiver{next: func() ([]byte, error) {
		message, err := stream.Recv()
		return content(message), err
	}}
}

func (r *receiver) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
