package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

const (
	allowedMethods = "GET, POST, DELETE"
	methodListen   = "subscriptions/listen"
	// ioPatience is how long a client may take to send a body, or to read what is written at once.
	ioPatience = 30 * time.Second
)

// ServeHTTP serves Streamable HTTP in both eras, at whatever path it is mounted on.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refused := g.serveHTTP(w, r); refused != nil {
		if refused.status == http.StatusTooManyRequests || refused.status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", "1")
		}
		http.Error(w, refused.why, refused.status)
	}
}

func (g *Gateway) serveHTTP(w http.ResponseWriter, r *http.Request) *rebuff {
	if refused := g.checkSite(w, r); refused != nil {
		return refused
	}
	if r.Method == http.MethodOptions {
		w.Header().Set("Allow", allowedMethods)
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	name, token, refused := g.identify(w, r)
	if refused != nil {
		return refused
	}
	g.mu.Lock()
	t := g.tenantLocked(name)
	if r.Method == http.MethodPost {
		t.requests++
		defer func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			t.requests--
		}()
	}
	// Between the two bounds a body is read, since it may be an answer that ends an open call.
	swamped := name != "" && r.Method == http.MethodPost && t.requests > 2*maxRequests
	g.mu.Unlock()
	if swamped {
		w.Header().Set("Connection", "close") // or net/http would wait for the body
		return &rebuff{http.StatusTooManyRequests, errCrowded.Error()}
	} else if t.pace != nil && !t.pace.Allow() {
		return &rebuff{http.StatusTooManyRequests, fmt.Sprintf("a tenant may make %d requests a second", g.options.RequestsPerSecond)}
	}
	control := http.NewResponseController(w)
	body, refused := g.readBody(w, r, control)
	if refused != nil {
		return refused
	}
	c, isNew, refused := g.clientFor(w, r, t, token, body)
	if refused != nil {
		return refused
	}
	defer c.letGo()
	if r.Method == http.MethodDelete {
		c.leave()
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if c.kind == byCredential && c.refuseMismatch(w, r, body) {
		return nil
	}
	ctx := r.Context()
	if token != "" && (r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == methodListen) {
		var cancel func()
		ctx, cancel = g.whileAccepted(ctx, name, token)
		defer cancel()
	}
	// The SDK gets nothing that it could pass on.
	r = r.Clone(ctx)
	r.Header.Del("Authorization")
	r.Body = io.NopCloser(bytes.NewReader(body))
	out := &sdkWriter{ResponseWriter: w, control: control}
	if c.kind == bySession {
		post := rand.Text()
		r.Header.Set(postHeader, post)
		c.posts.Store(post, ctx)
		defer c.posts.Delete(post)
		out.request = body
	}
	c.handler.ServeHTTP(out, r)
	if isNew && c.kind == bySession && len(slices.Collect(c.server.Sessions())) == 0 {
		c.leave() // its handshake failed
	}
	return nil
}

// postHeader leads from a legacy request to its POST, since the SDK gives a handler only the headers of that.
const postHeader = "Mcpvisor-Post"

// streamOf returns a context that ends when the stream for a request's reply does.
func (c *client) streamOf(request context.Context, extra *mcp.RequestExtra) context.Context {
	if c.kind == bySession && extra != nil {
		if post, open := c.posts.Load(extra.Header.Get(postHeader)); open {
			return post.(context.Context)
		}
	}
	return request
}

func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, control *http.ResponseController) ([]byte, *rebuff) {
	limit := int64(g.options.MaxMessageBytes)
	tooLarge := func() *rebuff {
		return &rebuff{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", limit)}
	}
	if r.Method != http.MethodPost {
		return nil, nil
	} else if r.ContentLength > limit {
		return nil, tooLarge()
	}
	_ = control.SetReadDeadline(time.Now().Add(ioPatience))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge()
	} else if err != nil {
		return nil, &rebuff{http.StatusBadRequest, "the body did not arrive"}
	}
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// An envelope is what the gateway must sometimes know of a message before the SDK reads it.
type envelope struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name         string          `json:"name"`
		Arguments    json.RawMessage `json:"arguments"`
		RequestState string          `json:"requestState"`
	} `json:"params"`
}

func envelopeOf(body []byte) (e envelope) {
	_ = json.Unmarshal(body, &e) // the SDK says what is wrong with it
	return e
}

// goesOn reports whether a message only helps a call that is open to its end.
func (e envelope) goesOn() bool {
	return (e.ID == nil) != (e.Method == "") || e.Params.RequestState != ""
}

// clientFor returns whose a request is, held.
func (g *Gateway) clientFor(w http.ResponseWriter, r *http.Request, t *tenant, token string, body []byte) (c *client, isNew bool, refused *rebuff) {
	k, id := bySession, r.Header.Get("Mcp-Session-Id")
	switch {
	case r.Method != http.MethodPost && (id == "" || r.Method != http.MethodGet && r.Method != http.MethodDelete):
		w.Header().Set("Allow", "POST")
		return nil, false, &rebuff{http.StatusMethodNotAllowed, "this is an MCP endpoint: POST to it, or GET or DELETE with an Mcp-Session-Id"}
	case r.Method == http.MethodPost && r.Header.Get("Mcp-Protocol-Version") >= wire.FirstModern,
		id == "" && bytes.Contains(body, []byte(mcp.MetaKeyProtocolVersion)):
		k, id = byCredential, fmt.Sprintf("%x %s", sha256.Sum256([]byte(token)), t.name)
	case id == "" && envelopeOf(body).Method != wire.MethodInitialize:
		return nil, false, &rebuff{http.StatusBadRequest, "the request is not an initialize, and has neither an Mcp-Session-Id nor a protocol version in its _meta"}
	}
	goesOn := sync.OnceValue(func() bool { return envelopeOf(body).goesOn() })
	g.mu.Lock()
	crowded, draining := t.name != "" && t.requests > maxRequests, g.draining
	g.mu.Unlock()
	switch {
	case r.Method != http.MethodPost, !crowded && !draining, goesOn():
	case crowded:
		return nil, false, &rebuff{http.StatusTooManyRequests, errCrowded.Error()}
	case k == bySession && id != "":
		// That tells a client that the request was not sent, and to connect afresh.
		return nil, false, &rebuff{http.StatusNotFound, errClosing.Error()}
	default:
		return nil, false, &rebuff{http.StatusServiceUnavailable, errClosing.Error()}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if c = g.clients[id]; c != nil && c.kind == k && c.tenant == t {
		c.holds++
		return c, false, nil
	} else if k == bySession && id != "" {
		return nil, false, &rebuff{http.StatusNotFound, "there is no such session"} // nor, for another tenant, is there
	}
	c, err := g.admitLocked(k, cmp.Or(id, rand.Text()), t)
	if errors.Is(err, errFull) {
		return nil, false, &rebuff{http.StatusTooManyRequests, err.Error()}
	} else if err != nil {
		return nil, false, &rebuff{http.StatusServiceUnavailable, err.Error()}
	}
	return c, true, nil
}
