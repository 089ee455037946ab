// Package nbd speaks as much of the Network Block Device protocol as it takes to have qemu-nbd and nbdkit read and write
// disks. It imports only tool.
package nbd

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

const (
	greeting, optionMagic, optionReplyMagic    = 0x4e42444d41474943, 0x49484156454f5054, 0x3e889045565a9
	requestMagic, simpleMagic, structuredMagic = 0x25609513, 0x67446698, 0x668e33ef

	optGo, optStructured, optSetContext = 7, 8, 10
	repAck, repInfo, repContext         = 1, 3, 4
	repError, repUnsupported            = 1 << 31, 1<<31 | 1

	cmdRead, cmdWrite, cmdDisconnect, cmdFlush, cmdZero, cmdStatus = 0, 1, 2, 3, 6, 7

	chunkData, chunkHole, chunkStatus, chunkError = 1, 2, 5, 1 << 15

	// maxPayload bounds what a peer can make us hold, and maxSpan what one request without a payload covers.
	maxPayload, maxSpan = 32 << 20, 1 << 30
)

// The contexts of Status.
const (
	// Allocation has the flag Zero.
	Allocation = "base:allocation"
	// Depth counts the layers down to the one that has the data, from 1. It is 0 where none has.
	Depth = "qemu:allocation-depth"
	Zero  = 2
)

var errProtocol = errors.New("the NBD server breaks the protocol")

type request struct {
	Magic          uint32
	Flags, Command uint16
	Cookie, Offset uint64
	Length         uint32
}

type option struct {
	Magic          uint64
	Option, Length uint32
}

type optionReply struct {
	Magic                uint64
	Option, Type, Length uint32
}

func pack(values ...any) (packed []byte) {
	for _, value := range values {
		packed, _ = binary.Append(packed, binary.BigEndian, value)
	}
	return packed
}

func read(from io.Reader, into any) error { return binary.Read(from, binary.BigEndian, into) }

// Client makes one request at a time, but for writes.
type Client struct {
	// Size is the disk's.
	Size uint64

	conn io.ReadWriteCloser
	in   *bufio.Reader
	// mapped says that the server has the context that was asked for.
	mapped bool
	// sent counts requests. unanswered writes have gone ahead, and end at written.
	sent, written uint64
	unanswered    int
	// failure is that of a write, and ends all others.
	failure error
	// end follows the closing of conn, and explains a failure.
	end func() error
}

// Connect takes over conn. context is the one that Status is to report.
func Connect(conn io.ReadWriteCloser, context string) (*Client, error) {
	c := &Client{conn: conn, in: bufio.NewReader(conn), end: func() error { return nil }}
	if err := c.shakeHands(context); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("NBD: %w", err)
	}
	return c, nil
}

func (c *Client) shakeHands(context string) error {
	const fixedNewstyle = uint32(1)
	var hello struct {
		Greeting, Magic uint64
		Flags           uint16
	}
	if err := read(c.in, &hello); err != nil || hello.Greeting != greeting || hello.Magic != optionMagic {
		return cmp.Or(err, errProtocol)
	} else if _, err := c.conn.Write(pack(fixedNewstyle)); err != nil {
		return err
	} else if err := c.ask(optStructured, nil); err != nil {
		return err
	} else if err := c.ask(optSetContext, pack(uint32(0), uint32(1), uint32(len(context)), []byte(context))); err != nil {
		return err
	}
	return c.ask(optGo, pack(uint32(0), uint16(0)))
}

func (c *Client) ask(which uint32, data []byte) error {
	_, err := c.conn.Write(pack(option{optionMagic, which, uint32(len(data))}, data))
	for err == nil {
		var reply optionReply
		if err := read(c.in, &reply); err != nil || reply.Magic != optionReplyMagic || reply.Length > 1<<16 {
			return cmp.Or(err, errProtocol)
		}
		payload := make([]byte, reply.Length)
		switch _, err = io.ReadFull(c.in, payload); {
		case reply.Type == repAck:
			return err
		case reply.Type&repError != 0:
			return fmt.Errorf("the server refuses: %.200q", payload)
		case reply.Type == repContext:
			c.mapped = true
		case reply.Type == repInfo && len(payload) == 12 && binary.BigEndian.Uint16(payload) == 0:
			c.Size = binary.BigEndian.Uint64(payload[2:])
		}
	}
	return err
}

func (c *Client) send(command uint16, offset, length uint64, payload []byte) error {
	c.sent++
	_, err := (&net.Buffers{pack(request{Magic: requestMagic, Command: command, Cookie: c.sent, Offset: offset, Length: uint32(length)}), payload}).WriteTo(c.conn)
	return err
}

// settle takes the answers to all writes but so many.
func (c *Client) settle(but int) error {
	for ; c.unanswered > but && c.failure == nil; c.unanswered-- {
		c.failure = c.receive(nil)
	}
	return c.failure
}

func (c *Client) call(command uint16, offset, length uint64, take func(kind uint16, length uint32) error) error {
	if err := c.settle(0); err != nil {
		return err
	} else if err := c.send(command, offset, length, nil); err != nil {
		return err
	}
	return c.receive(take)
}

// receive hands each structured chunk of a reply to take, which must read all of it.
func (c *Client) receive(take func(kind uint16, length uint32) error) (err error) {
	for done := false; err == nil && !done; {
		var head struct {
			Magic       uint32
			Flags, Kind uint16
			Cookie      uint64
		}
		var size uint32
		if err := read(c.in, &head); err != nil {
			return err
		} else if errno := uint32(head.Flags)<<16 | uint32(head.Kind); head.Magic == simpleMagic && errno != 0 {
			return syscall.Errno(errno)
		} else if head.Magic == simpleMagic && take == nil {
			return nil
		} else if err := read(c.in, &size); err != nil || head.Magic != structuredMagic || size > maxPayload {
			return cmp.Or(err, errProtocol)
		}
		switch done = head.Flags&1 != 0; {
		case head.Kind&chunkError != 0:
			var errno uint32
			err := read(c.in, &errno)
			// Its message follows, and the next reply only after that.
			_, skipErr := c.in.Discard(max(int(size)-4, 0))
			return cmp.Or[error](err, skipErr, syscall.Errno(errno))
		case head.Kind == 0 && size == 0:
		case take == nil:
			return errProtocol
		default:
			err = take(head.Kind, size)
		}
	}
	return err
}

// Read fills p, which has at most 32 MiB.
func (c *Client) Read(p []byte, offset uint64) error {
	missing := uint64(len(p))
	err := c.call(cmdRead, offset, missing, func(kind uint16, size uint32) error {
		var at uint64
		err := read(c.in, &at)
		if size -= 8; kind == chunkHole && err == nil {
			err = read(c.in, &size)
		}
		start, length := at-offset, uint64(size)
		if err != nil || kind > chunkHole || start > uint64(len(p)) || length > min(missing, uint64(len(p))-start) {
			return cmp.Or(err, errProtocol)
		}
		if missing -= length; kind == chunkData {
			_, err = io.ReadFull(c.in, p[start:start+length])
		} else {
			clear(p[start : start+length])
		}
		return err
	})
	if err == nil && missing > 0 {
		return errProtocol
	}
	return err
}

// Write takes at most 32 MiB, and does not wait for the server. A later call may tell of its failure, and Flush does.
func (c *Client) Write(p []byte, offset uint64) error {
	// The server keeps no order among them.
	ahead := 1
	if offset < c.written {
		ahead = 0
	}
	if err := c.settle(ahead); err != nil {
		return err
	}
	c.unanswered, c.written = c.unanswered+1, offset+uint64(len(p))
	return c.send(cmdWrite, offset, uint64(len(p)), p)
}

// WriteZeros may leave holes.
func (c *Client) WriteZeros(offset, length uint64) (err error) {
	for end := offset + length; offset < end && err == nil; offset += maxSpan {
		err = c.call(cmdZero, offset, min(end-offset, maxSpan), nil)
	}
	return err
}

// Flush returns once all writes are stable.
func (c *Client) Flush() error { return c.call(cmdFlush, 0, 0, nil) }

// Status goes through the whole disk. Where the server lacks the context Allocation, all of the disk is data.
func (c *Client) Status(each func(offset, length uint64, flags uint32)) (known bool, err error) {
	for offset := uint64(0); c.mapped && offset < c.Size && err == nil; {
		before := offset
		err = c.call(cmdStatus, offset, min(c.Size-offset, 2*maxSpan), func(kind uint16, size uint32) error {
			words := make([]uint32, size/4)
			if err := read(c.in, words); err != nil || kind != chunkStatus || size%8 != 4 {
				return cmp.Or(err, errProtocol)
			}
			for i := 1; i < len(words) && offset < c.Size; i += 2 {
				length := min(uint64(words[i]), c.Size-offset)
				each(offset, length, words[i+1])
				offset += length
			}
			return nil
		})
		if offset == before {
			err = cmp.Or(err, errProtocol)
		}
	}
	return c.mapped, err
}

// Close returns once a server that was started for the Client has ended, with its complaint if it failed.
func (c *Client) Close() error {
	_, _ = c.conn.Write(pack(request{Magic: requestMagic, Command: cmdDisconnect}))
	_ = c.conn.Close()
	return c.end()
}

// Then has Close call end too.
func (c *Client) Then(end func() error) {
	first := c.end
	c.end = func() error { return errors.Join(first(), end()) }
}
