package httplink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpvisor/mcpvisor/internal/credential"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

const (
	maxRedirects  = 10
	sessionHeader = "Mcp-Session-Id"
	// drainTimeout is how long a response that has served its purpose gets to end,
	// so that its connection can be used again.
	drainTimeout = time.Second
)

// A post is a message to send.
type post struct {
	body    []byte
	id      jsonrpc.ID // valid for a request that expects a reply
	method  string
	labels  wire.Labels
	receipt *wire.Receipt
}

// A gate lets a request's body out. A server cannot act without the body, so
// its first byte marks the request as sent, whatever RoundTripper carries it.
type gate struct {
	receipt *wire.Receipt

	mu   sync.Mutex
	body *bytes.Reader // the one that it has let out
	shut bool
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

// A response holds a connection until it is closed.
type response struct {
	*http.Response
	token, session string // what the request carried
	gate           *gate
	detach         func() bool // from the sender's context
	close          func()
}

// refused records that the server did not act on the request.
func (r *response) refused() {
	if r.gate.close() {
		r.gate.receipt.Retract()
	}
}

// release reads a response to its end in the background, and closes it.
func (l *Link) release(r *response) {
	r.detach()
	if r.ContentLength == 0 || !l.spawn(func() {
		defer r.close()
		defer time.AfterFunc(drainTimeout, r.close).Stop()
		_, _ = io.CopyN(io.Discard, r.Body, 64<<10)
	}) {
		r.close()
	}
}

// try makes a request, and follows the redirects that keep its origin and method.
// p is nil for a GET or a DELETE. An error other than a [*wire.Fault] means that
// the server could not be reached.
func (l *Link) try(ctx context.Context, method string, p *post, extra http.Header) (*response, error) {
	to := cmp.Or(l.state().endpoint, l.URL)
	for redirects := 0; ; redirects++ {
		r, err := l.roundTrip(ctx, method, to, p, extra)
		if err != nil || r.StatusCode/100 != 3 {
			return r, err
		}
		keepsMethod := method == http.MethodGet || r.StatusCode == http.StatusTemporaryRedirect || r.StatusCode == http.StatusPermanentRedirect
		if to, err = r.Location(); err != nil || !keepsMethod || !SameOrigin(to, l.URL) || redirects == maxRedirects {
			return r, nil
		}
		to.User = l.URL.User
		r.refused()
		l.release(r)
	}
}

func (l *Link) roundTrip(ctx context.Context, method string, to *url.URL, p *post, extra http.Header) (*response, error) {
	s := l.state()
	r := &response{session: s.session, gate: &gate{receipt: new(wire.Receipt)}}
	if l.Tokens != nil {
		l.awaitingToken.Add(1)
		token, err := l.Tokens.Token(ctx)
		if l.awaitingToken.Add(-1); err != nil {
			return nil, l.credentialFault(err)
		}
		r.token = token
	}

	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unlink := context.AfterFunc(l.life, cancel)
	r.detach = context.AfterFunc(ctx, cancel)
	end := func() {
		r.detach()
		unlink()
		cancel()
	}
	request := http.Request{Method: method, URL: to, Header: s.header(r.token, p, extra), Host: s.headers.Get("Host")}
	if p != nil {
		r.gate.receipt = p.receipt
		life = p.attach(life, &request, r.gate, l.Traced)
	}
	sent := request.WithContext(life)
	var err error
	if r.Response, err = l.Client.Do(sent); err != nil { //nolint:bodyclose // by r.close
		end()
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err // the wrapper shows the whole URL
		}
		if r.gate.close() {
			return nil, l.cut(err)
		}
		return nil, fmt.Errorf("cannot reach %s: %w", Origin(l.URL), l.Secrets.MaskError(err))
	}
	r.Request = sent // which a host's RoundTripper may have left out
	r.close = sync.OnceFunc(func() {
		end()
		_ = r.Body.Close()
	})
	return r, nil
}

func (p *post) attach(ctx context.Context, request *http.Request, g *gate, traced bool) context.Context {
	request.GetBody = func() (io.ReadCloser, error) { return gatedBody{g, bytes.NewReader(p.body)}, nil }
	request.ContentLength = int64(len(p.body))
	if !traced {
		request.Body, _ = request.GetBody()
		return ctx
	}
	// net/http sends headers and body in one packet only for a body of a type that it
	// knows. Its trace passes the gate for that body, just before it is read.
	body := bytes.NewReader(p.body)
	request.Body = io.NopCloser(body)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: sync.OnceFunc(func() {
		if !g.open(body) {
			body.Reset(nil)
		}
	})})
}

func (s state) header(token string, p *post, extra http.Header) http.Header {
	h := make(http.Header, len(s.headers)+8)
	if token != "" {
		h.Set("Authorization", "Bearer "+token)
	}
	maps.Copy(h, s.headers)
	maps.Copy(h, extra)
	if s.session != "" {
		h.Set(sessionHeader, s.session)
	}
	version := s.version
	if p != nil {
		h.Set("Content-Type", "application/json")
		h.Set("Accept", "application/json, text/event-stream")
		if version = cmp.Or(p.labels.Version, version); version >= wire.FirstModern {
			p.label(h)
		}
	}
	if version != "" {
		h.Set("Mcp-Protocol-Version", version)
	}
	return h
}

// signsOfLife holds the statuses that show a server at work though they bring no message. Any other may be a proxy's.
var signsOfLife = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests}

// do is try, and gets past each of a 401 and a 403 once if it can.
func (l *Link) do(ctx context.Context, method string, p *post, extra http.Header) (*response, error) {
	var met []int
	for {
		r, err := l.try(ctx, method, p, extra)
		if err != nil {
			return nil, err
		}
		if slices.Contains(signsOfLife, r.StatusCode) {
			l.noteLife()
		}
		if r.StatusCode != http.StatusUnauthorized && r.StatusCode != http.StatusForbidden {
			if l.Tokens != nil && r.StatusCode < http.StatusInternalServerError {
				l.Tokens.Accepted(r.token)
			}
			return r, nil
		}
		r.refused()
		status, _ := l.statusError(r)
		switch {
		case slices.Contains(met, r.StatusCode):
		case l.rereadHeaders(r.Request.Header):
			met = append(met, r.StatusCode)
			continue
		case l.Tokens != nil:
			met = append(met, r.StatusCode)
			rejection := credential.Rejection{Token: r.token, Status: r.StatusCode, Header: r.Header, ForCall: p != nil && p.labels.ForCall}
			if err := l.Tokens.Recover(ctx, rejection); err != nil {
				return nil, l.credentialFault(fmt.Errorf("%w (after %w)", err, status))
			}
			continue
		}
		return nil, &wire.Fault{Err: fmt.Errorf("%w: log in, or check the server's credentials: %w", messages.ErrNeedsLogin, status)}
	}
}

// rereadHeaders reports whether the configured headers have changed since they were sent.
func (l *Link) rereadHeaders(sent http.Header) (changed bool) {
	headers, err := l.Headers()
	if err != nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.headers = headers
	for name, values := range headers {
		changed = changed || !slices.Equal(values, sent[name])
	}
	return changed
}

func (l *Link) credentialFault(err error) error {
	if errors.Is(err, messages.ErrNeedsLogin) {
		return &wire.Fault{Err: l.Secrets.MaskError(err)}
	}
	return &wire.Fault{Err: fmt.Errorf("no token could be had: %w", l.Secrets.MaskError(err)), Outage: true}
}

// cut describes a connection that broke under one request.
func (l *Link) cut(err error) error {
	return &wire.Fault{Err: fmt.Errorf("%w: the reply was cut off: %w", messages.ErrConnectionLost, l.Secrets.MaskError(err)), Outage: true, Passing: true}
}
