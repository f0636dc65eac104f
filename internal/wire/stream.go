package wire

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// MaxOverrun is how far past the limit a line is followed in search of its end.
// Nothing else can arrive until it ends, so beyond this the link is broken.
const MaxOverrun = 256 << 20

// A Stream frames messages as lines on a pair of byte streams. With an End, it is a [Link].
type Stream struct {
	limits Limits
	output *Output

	lines    *Lines
	decoded  []jsonrpc.Message // read, and not yet received
	oversize *Oversize         // the line being discarded, if any
	overrun  int
	chatter  Chatter

	w       io.Writer
	writing chan struct{} // a lock that a context can stop waiting for
	written int64
}

// NewStream returns a Stream that reads from r and writes to w.
func NewStream(r io.Reader, w io.Writer, s *Settings) *Stream {
	return &Stream{limits: s.Limits, chatter: Chatter{Pacer: s.Pacer}, output: s.Output, lines: NewLines(r, s.MaxBytes), w: w, writing: make(chan struct{}, 1)}
}

// Send implements [Link]. A write that has begun is finished whatever ctx says,
// since half a line would cost the next message too. So a server that stops
// reading holds one goroutine, until the link ends.
func (s *Stream) Send(ctx context.Context, msg jsonrpc.Message, receipt *Receipt) error {
	data, err := s.limits.Encode(msg)
	if err != nil {
		return err
	}
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !receipt.Commit() {
		return &Fault{Err: context.Canceled}
	}
	receipt.offset = s.written
	n, err := s.w.Write(append(data, '\n'))
	s.written += int64(n)
	// Some servers act on a whole JSON value without waiting for the line to end.
	if n < len(data) {
		receipt.offset = -1
		receipt.Retract()
	}
	return err
}

// NeverRead reports whether all of a request is among the last unread() bytes
// that were written. unread says false while somebody may yet read them.
func (s *Stream) NeverRead(receipt *Receipt, unread func() (n int, final bool)) bool {
	if _, final := unread(); !final {
		return false
	}
	// With no reader left, a write in progress is about to fail.
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-time.After(100 * time.Millisecond):
		return false
	}
	n, final := unread()
	return final && receipt.Sent() && receipt.offset >= s.written-int64(n)
}

// Receive implements [Link].
func (s *Stream) Receive() (Frame, error) {
	for len(s.decoded) == 0 {
		piece, more, err := s.lines.Next()
		switch {
		case err != nil:
			return Frame{}, err
		case more || s.oversize != nil || len(piece) > s.limits.MaxBytes:
			if err := s.discard(piece, more); err != nil {
				return Frame{}, err
			}
		case len(bytes.TrimSpace(piece)) > 0:
			if s.decoded = s.limits.Decode(nil, bytes.Clone(piece)); len(s.decoded) == 0 {
				s.output.Skip(piece)
				s.chatter.Take(len(piece))
			}
		default:
			s.chatter.Take(len(piece))
		}
	}
	msg := s.decoded[0]
	if s.decoded = s.decoded[1:]; len(s.decoded) == 0 {
		s.decoded = nil
	}
	return Frame{Message: msg}, nil
}

// discard takes a piece of a line that is over the limit.
func (s *Stream) discard(piece []byte, more bool) error {
	if s.oversize == nil {
		s.oversize, s.overrun = &Oversize{Limits: s.limits}, 0
	} else if s.overrun += len(piece); s.overrun > MaxOverrun {
		return fmt.Errorf("a line of output does not end: %w", s.limits.TooLarge())
	}
	if reply := s.oversize.Feed(piece); reply != nil {
		s.decoded = append(s.decoded, reply)
	}
	if !more {
		if !s.oversize.told {
			s.output.Skip(fmt.Appendf(nil, "(a line of more than %d bytes)", s.limits.MaxBytes))
		}
		s.oversize = nil
	}
	return nil
}
