// Package wire is the contract between a transport and the protocol above it,
// and the framing that transports share.
//
// A [Link] has one reader and any number of concurrent senders. It starts no
// goroutine that outlives End.
package wire

import (
	"context"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpvisor/mcpvisor/internal/logs"
	"github.com/mcpvisor/mcpvisor/internal/proc"
	"github.com/mcpvisor/mcpvisor/internal/secret"
)

// Settings is what a supervisor gives a transport for one server.
type Settings struct {
	// Key is whose session it is, or empty for the server's own.
	Key string
	// Making bounds the making of the dialer.
	Making context.Context

	Limits
	// A process gets ExitWait to exit after its stdin closes, and TermWait after SIGTERM.
	ExitWait, TermWait time.Duration

	Warden  *proc.Warden
	Secrets *secret.Set
	Output  *Output
	Log     logs.Log
	Login   *Pause
	Pacer   *Pacer
	// Shared holds, by keys of its own, what a transport shares among a supervisor's servers.
	Shared *sync.Map
}

// Limits bounds one message.
type Limits struct {
	MaxBytes, MaxDepth int
}

// A Dialer opens the connections to one server.
type Dialer interface {
	// Dial opens a fresh connection. ctx bounds only the opening.
	Dial(ctx context.Context) (Link, error)
}

// An Identifiable dialer knows all that its server's answers may depend on.
type Identifiable interface {
	// Identity holds credentials, so only its digest may be kept. ok is false if it cannot be known now.
	Identity(ctx context.Context) (identity []string, ok bool)
}

// A Link is one connection.
type Link interface {
	// Send writes a message, and records on the receipt whether it may have
	// reached the server. A [*Fault] costs that message alone. Any other error
	// but the context's means that the link is broken.
	Send(ctx context.Context, msg jsonrpc.Message, receipt *Receipt) error
	// Receive waits for the next message. Any error means that the link is broken.
	Receive() (Frame, error)
	// End closes the connection, and returns when nothing is left of it. The end
	// of ctx makes it use force. It fails only if something would not stop.
	End(ctx context.Context) error
}

// A Pipe is a link to a process, which can see how far that has read.
type Pipe interface {
	PID() int
	// Backlogged reports whether the server has yet to read something that was sent.
	Backlogged() bool
	// NeverRead reports, of a broken link, whether the message certainly stayed unread.
	NeverRead(*Receipt) bool
}

// A Frame is a message from the server or, without one, a sign of life. A reply
// that could not be read is a [*jsonrpc.Response] whose Error is not a [*jsonrpc.Error].
type Frame struct {
	Message jsonrpc.Message
	// Cause is the request on whose stream the message came, if the link has streams.
	Cause jsonrpc.ID
	// Gap says that notifications may have been missed.
	Gap bool
}

// A Fault is the failure of one message on a link that still works.
type Fault struct {
	Err error
	// Passing says that the same message may get through later.
	Passing bool
	// Outage says that it counts against the server.
	Outage bool
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// A Receipt settles the race between writing a request and giving up on it, so
// that both sides agree on whether it was sent. It is safe for concurrent use.
type Receipt struct {
	mu        sync.Mutex
	sends     int
	withdrawn bool
	activeAt  time.Time
	offset    int64 // where in a stream the request began; the stream's write lock guards it
}

// Commit is called just before writing. If it returns false the request has
// been withdrawn, and must not be written.
func (r *Receipt) Commit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.withdrawn {
		return false
	}
	r.sends++
	r.activeAt = time.Now()
	return true
}

// Retract undoes one Commit, on proof that the server did not act on the request.
func (r *Receipt) Retract() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sends--
}

// Withdraw forbids writing from now on, and reports whether the request may
// have reached the server already.
func (r *Receipt) Withdraw() (sent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.withdrawn = true
	return r.sends > 0
}

// Withdrawn reports whether Withdraw has been called.
func (r *Receipt) Withdrawn() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.withdrawn
}

// Sent reports whether the request may have reached the server.
func (r *Receipt) Sent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sends > 0
}

// Touch records that the server is working on the request.
func (r *Receipt) Touch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.activeAt = time.Now()
}

// ActiveAt returns the time of the write or the last Touch, or zero before either.
func (r *Receipt) ActiveAt() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.activeAt
}
