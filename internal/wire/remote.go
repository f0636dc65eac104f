package wire

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// What links and the protocol both need to know of MCP.
const (
	// FirstModern is the first version without initialize. Versions are dates, and compare as text.
	FirstModern      = "2026-07-28"
	MethodInitialize = "initialize"
	MethodDiscover   = "server/discover"
)

// A Remote is a link over HTTP.
type Remote interface {
	// Established is told the version that the handshake settled on.
	Established(version string)
	// Linked reports whether a server's request says which of ours it came of.
	Linked() bool
	// AwaitsToken reports whether requests are held up on this side, for want of a token.
	AwaitsToken() bool
}

// A Service is a dialer that holds something beyond its links, such as tokens or a process.
type Service interface {
	// Distrust says that the server has stopped answering. It does not block.
	Distrust()
	// Reset says that the host is restarting the server. It does not block.
	Reset()
	// Close frees it all after the last link has ended, by force once ctx ends.
	Close(ctx context.Context) error
}

// A Managed service has a process, which its links share.
type Managed interface{ HasProcess() }

// Labels is what a [Remote] says about a request outside its body.
type Labels struct {
	// Version is set for a modern request that comes before the handshake has settled on one.
	Version string
	// Name is the tool, prompt or resource. Params holds the arguments that the tool wants mirrored.
	Name   string
	Params map[string]string
	// ForCall says that a host's call waits for the request, in either era.
	ForCall bool
}

type labelsKey struct{}

// WithLabels returns the context to send a request with.
func WithLabels(ctx context.Context, l Labels) context.Context {
	return context.WithValue(ctx, labelsKey{}, l)
}

// LabelsOf returns a request's labels.
func LabelsOf(ctx context.Context) Labels {
	l, _ := ctx.Value(labelsKey{}).(Labels)
	return l
}

// Number returns one of our ids or tokens, also from a server that echoes 3 as "3". None is 0.
func Number(id jsonrpc.ID) int64 {
	if s, ok := id.Raw().(string); ok {
		n, _ := strconv.ParseInt(s, 10, 64)
		return n
	}
	n, _ := id.Raw().(int64)
	return n
}

// A Pause stops a server's timeouts while a person logs in. The zero value is
// ready, and safe for concurrent use.
type Pause struct {
	mu      sync.Mutex
	depth   int
	endedAt time.Time
}

// Set begins or ends a pause. Pauses may overlap.
func (p *Pause) Set(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if paused {
		p.depth++
	} else {
		p.depth, p.endedAt = p.depth-1, time.Now()
	}
}

// Last returns the latest moment of any pause, from which a timeout runs afresh, and whether that is now.
func (p *Pause) Last() (at time.Time, active bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.depth > 0 {
		return time.Now(), true
	}
	return p.endedAt, false
}

// AfterFunc calls f once d has gone by without a pause, unless stop is called first.
func (p *Pause) AfterFunc(d time.Duration, f func()) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(d, func() {
		mu.Lock()
		defer mu.Unlock()
		switch at, _ := p.Last(); {
		case timer == nil:
		case time.Since(at) < d:
			timer.Reset(d - time.Since(at))
		default:
			f()
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
		}
	}
}
