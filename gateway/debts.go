package gateway

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// maxDebts bounds the goroutines of a stream whose client sends faster than it is served, or than it reads.
const maxDebts = 4096

// debts are the replies that a stream owes.
type debts struct {
	mu      sync.Mutex
	byID    map[jsonrpc.ID]*debt
	unpaid  int           // these, and those being written
	listens int           // how many of them never end by themselves
	clear   chan struct{} // set while somebody waits for there to be no others
}

type debt struct {
	batch              *batch
	listens, cancelled bool
}

// A batch, which 2025-03-26 has, is answered in one piece.
type batch struct {
	open    int
	replies [][]byte
}

func newDebts() *debts { return &debts{byID: map[jsonrpc.ID]*debt{}} }

// note takes account of what a client sends, and reports whether there is room for it.
func (d *debts) note(req *jsonrpc.Request, b *batch) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case req.Method == "notifications/cancelled" && !req.IsCall():
		var params struct{ RequestID json.RawMessage }
		_ = json.Unmarshal(req.Params, &params)
		if owed := d.byID[wire.ParseID(params.RequestID)]; owed != nil {
			owed.cancelled = true
		}
	case !req.IsCall(), d.byID[req.ID] != nil: // the SDK drops a request whose id is in use
	case d.unpaid >= maxDebts:
		return false
	default:
		d.byID[req.ID] = &debt{batch: b, listens: req.Method == methodListen}
		if d.unpaid++; req.Method == methodListen {
			d.listens++
		}
		if b != nil {
			b.open++
		}
	}
	return true
}

// pay writes a reply, unless its request was cancelled, after which the specification allows none.
func (d *debts) pay(id jsonrpc.ID, reply []byte, write func([]byte) error) error {
	d.mu.Lock()
	owed := d.byID[id]
	delete(d.byID, id)
	d.mu.Unlock()
	if owed == nil {
		return write(reply)
	}
	defer d.paid(owed)
	switch {
	case owed.batch != nil:
		if !owed.cancelled {
			d.add(owed.batch, reply)
		}
		return d.close(owed.batch, write)
	case owed.cancelled:
		return nil
	}
	return write(reply)
}

func (d *debts) paid(owed *debt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unpaid--; owed.listens {
		d.listens--
	}
	if d.clear != nil && d.unpaid == d.listens {
		close(d.clear)
		d.clear = nil
	}
}

// cleared returns a channel that is closed once only listens are open.
func (d *debts) cleared() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	done := make(chan struct{})
	if d.unpaid == d.listens {
		close(done)
	} else {
		d.clear = done
	}
	return done
}

func (d *debts) add(b *batch, reply []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b.replies = append(b.replies, reply)
}

// close counts one of a batch as done, and after the last writes their replies.
func (d *debts) close(b *batch, write func([]byte) error) error {
	d.mu.Lock()
	b.open--
	complete := b.open == 0 && len(b.replies) > 0
	d.mu.Unlock()
	if !complete {
		return nil
	}
	return write(slices.Concat([]byte("["), bytes.Join(b.replies, []byte(",")), []byte("]")))
}
