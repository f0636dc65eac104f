package wire

import (
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// maxGathered is about the most that calls which share a write come to.
const maxGathered = 16 << 10

// A writer is the sending half of a [Stream].
type writer struct {
	limits Limits
	w      io.Writer

	writing chan struct{} // a lock that a context can stop waiting for
	written int64

	burst     atomic.Int32 // messages sent since one was last received
	mu        sync.Mutex
	gathering *batch // is about to be written, and takes more calls
}

// A batch is the lines of one write.
type batch struct {
	text  []byte
	lines []line
}

type line struct {
	receipt *Receipt
	end     int // where in the text its line break is
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// Send implements [Link]. A write that has begun is finished whatever ctx says,
// since half a line would cost the next message too. So a server that stops
// reading holds one goroutine, until the link ends.
//
// The calls of a burst share a write. Only its first sender waits for it, and
// learns if it fails. The others' receipts are put right, and the break ends their calls.
func (w *writer) Send(ctx context.Context, msg jsonrpc.Message, receipt *Receipt) error {
	call, ok := msg.(*jsonrpc.Request)
	shares := w.burst.Add(1) > 1 && ok && call.IsCall() && len(call.Params) < maxGathered
	if shares {
		if joined, err := w.join(msg, receipt); joined {
			return err
		}
	}
	select {
	case w.writing <- struct{}{}:
		defer func() { <-w.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	b := batches.Get().(*batch)
	defer b.recycle()
	if err := b.add(w.limits, msg, receipt); err != nil {
		return err
	}
	if shares {
		w.gather(b)
		runtime.Gosched()
		w.gather(nil)
	}
	return w.write(b)
}

func (w *writer) gather(b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathering = b
}

func (w *writer) join(msg jsonrpc.Message, receipt *Receipt) (joined bool, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.gathering == nil || len(w.gathering.text) >= maxGathered {
		return false, nil
	}
	return true, w.gathering.add(w.limits, msg, receipt)
}

func (w *writer) write(b *batch) error {
	n, err := w.w.Write(b.text)
	begin := 0
	for _, l := range b.lines {
		l.receipt.offset, begin = w.written+int64(begin), l.end+1
		// Some servers act on a whole JSON value without waiting for the line to end.
		if n < l.end {
			l.receipt.offset = -1
			l.receipt.Retract()
		}
	}
	w.written += int64(n)
	return err
}

// add commits a message to the batch, or leaves the batch as it was.
func (b *batch) add(limits Limits, msg jsonrpc.Message, receipt *Receipt) error {
	text, err := limits.append(b.text, msg)
	if err != nil {
		return err
	}
	if !receipt.Commit() {
		return &Fault{Err: context.Canceled}
	}
	b.text, b.lines = append(text, '\n'), append(b.lines, line{receipt, len(text)})
	return nil
}

func (b *batch) recycle() {
	if cap(b.text) <= 4*maxGathered {
		clear(b.lines)
		b.text, b.lines = b.text[:0], b.lines[:0]
		batches.Put(b)
	}
}

// NeverRead reports whether all of a request is among the last unread() bytes
// that were written. unread says false while somebody may yet read them.
func (w *writer) NeverRead(receipt *Receipt, unread func() (n int, final bool)) bool {
	if _, final := unread(); !final {
		return false
	}
	// With no reader left, a write in progress is about to fail.
	select {
	case w.writing <- struct{}{}:
		defer func() { <-w.writing }()
	case <-time.After(100 * time.Millisecond):
		return false
	}
	n, final := unread()
	return final && receipt.Sent() && receipt.offset >= w.written-int64(n)
}
