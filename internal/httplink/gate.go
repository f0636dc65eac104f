package httplink

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// A gate lets a request's body out. A server cannot act without the body, so
// its first byte marks the request as sent, whatever RoundTripper carries it.
type gate struct {
	receipt *wire.Receipt

	mu   sync.Mutex
	body *bytes.Reader // the one that it has let out
	shut bool

	first bytes.Reader // the body that a traced request begins with
	wrote sync.Once
}

// open lets out one body at most. net/http asks for a second when it sees fit
// to send a request again, and over HTTP/2 that may be one that has run.
func (g *gate) open(body *bytes.Reader) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.body == nil && !g.shut && g.receipt.Commit() {
		g.body = body
	}
	return g.body == body
}

// close stops a body that has not begun from ever beginning, and reports whether it had.
func (g *gate) close() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = true
	return g.body != nil
}

type gatedBody struct {
	gate *gate
	body *bytes.Reader
}

func (b gatedBody) Close() error { return nil }

func (b gatedBody) Read(p []byte) (int, error) {
	if !b.gate.open(b.body) {
		return 0, errors.New("the request was withdrawn, or sent already")
	}
	return b.body.Read(p)
}

// attach gives a request its body, behind the gate, and returns the context to send it with.
func (g *gate) attach(ctx context.Context, request *http.Request, body []byte, traced bool) context.Context {
	request.GetBody = func() (io.ReadCloser, error) {
		g.wrote.Do(func() { g.first.Reset(nil) }) // a first body that never began leaves the gate to this one
		return gatedBody{g, bytes.NewReader(body)}, nil
	}
	request.ContentLength = int64(len(body))
	if !traced {
		request.Body, _ = request.GetBody()
		return ctx
	}
	// net/http sends headers and body in one packet only for a body of a type that it
	// knows. Its trace passes the gate for that body, just before it is read.
	g.first.Reset(body)
	request.Body = io.NopCloser(&g.first)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() {
		g.wrote.Do(func() {
			if !g.open(&g.first) {
				g.first.Reset(nil)
			}
		})
	}})
}
