package chaos

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
)

// HTTP is a server whose incarnations are goroutines behind an [http.Handler].
// A request that finds no incarnation alive begins one, so after a crash the
// server is back at once, with every session forgotten. It opens no socket.
//
// Close it before the [http.Server] around it, which waits for open streams.
type HTTP struct {
	*Server

	dir   string // empty if the script and the ledger are in memory
	lives sync.WaitGroup

	mu     sync.Mutex
	life   *life // the newest
	starts int
	closed bool
}

// A life is an incarnation with the requests that it is handling.
type life struct {
	front
	booted   chan struct{}
	handlers sync.WaitGroup // grows only under HTTP.mu, while the incarnation lives
}

// NewHTTP returns a server with no incarnation yet. By default it serves
// Streamable HTTP at /mcp and HTTP+SSE at /sse.
func NewHTTP(script Script) *HTTP { return &HTTP{Server: serverInMemory(script)} }

// ServeHTTP cuts a connection by panicking with [http.ErrAbortHandler].
func (h *HTTP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l := h.enter()
	if l == nil {
		panic(http.ErrAbortHandler)
	}
	defer l.handlers.Done()
	if wait(r.Context(), l.booted) != nil {
		panic(http.ErrAbortHandler)
	}
	l.ServeHTTP(w, r)
}

// Kill ends the living incarnation, as SIGKILL would: open requests and streams
// are cut, and sessions are forgotten.
func (h *HTTP) Kill() {
	if l := h.newest(); l != nil {
		l.inc.exit("killed", statusCrash)
	}
}

// Expire forgets every session id. Open calls and streams carry on.
func (h *HTTP) Expire() {
	if l := h.newest(); l != nil {
		l.inc.fault("expire-sessions")
		l.visits.clear()
	}
}

// Close is like Kill, but cuts all later requests too, and returns when the
// server's goroutines have ended.
func (h *HTTP) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.Kill()
	h.lives.Wait()
}

func (h *HTTP) newest() *life {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.life
}

// enter counts a request into the living incarnation. It returns nil once
// closed, or if none can begin.
func (h *HTTP) enter() *life {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil
	}
	if h.life == nil || h.life.inc.ctx.Err() != nil {
		h.starts++
		p := platform{stderr: io.Discard, exit: func(int) {}}
		if h.dir != "" {
			var err error
			if h.starts, err = takeNumber(h.dir); err != nil {
				fmt.Fprintln(os.Stderr, "chaos:", err)
				return nil
			}
			p.pid, p.stderr = os.Getpid(), os.Stderr
		}
		l := &life{booted: make(chan struct{})}
		l.inc = incarnate(h.Server, h.starts, p)
		h.life = l
		h.lives.Go(func() { h.live(l) })
	}
	h.life.handlers.Add(1)
	return h.life
}

func (h *HTTP) live(l *life) {
	_ = l.inc.boot(l.inc.ctx) // If it fails, the waiting requests find it dead.
	close(l.booted)
	<-l.inc.ctx.Done()
	h.mu.Lock()
	if h.life == l {
		h.life = nil
	}
	h.mu.Unlock()
	l.handlers.Wait()
	l.inc.tasks.Wait()
}
