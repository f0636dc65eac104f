package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A view is one session as the gateway sees it: a shared server's, or a key's.
type view struct {
	viewKey
	server *supervisor.Session
	after  <-chan struct{} // closed once the key's last session has been released, or nil
	turn   chan struct{}   // a lock, held while the server is told of subscriptions or the log level

	life    context.Context // ends when the key's last client leaves
	endLife context.CancelFunc
	users   sync.WaitGroup

	// Gateway.mu guards these.
	clients map[*client]subscriptions
	indexes map[messages.List]*index
	changes uint64           // counts the times that indexes were dropped
	stalled bool             // its listing did not come in time, and has not since
	level   mcp.LoggingLevel // the lowest that the server has been asked for
	lapsed  bool             // the session was removed, and its subscriptions with it
}

type viewKey struct{ name, key string }

// use returns the context in which to use a view's session, until done. A key's release
// waits for those who do, or the last of them would start a session that nobody ends.
func (g *Gateway) use(ctx context.Context, v *view) (_ context.Context, done func()) {
	if v.key == "" {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(supervisor.WithKey(ctx, v.key))
	g.mu.Lock()
	defer g.mu.Unlock()
	if v.life.Err() != nil {
		cancel()
		return ctx, cancel
	}
	v.users.Add(1)
	stop := context.AfterFunc(v.life, cancel)
	return ctx, func() {
		stop()
		cancel()
		v.users.Done()
	}
}

func (g *Gateway) viewLocked(server *supervisor.Session, key string) *view {
	k := viewKey{server.Name(), key}
	v := g.views[k]
	if v == nil || v.server != server {
		v = &view{
			viewKey: k, server: server, after: g.releasing[k], turn: make(chan struct{}, 1),
			clients: map[*client]subscriptions{}, indexes: map[messages.List]*index{},
		}
		v.life, v.endLife = context.WithCancel(context.Background())
		g.views[k] = v
	}
	return v
}

// keyFor returns the key of the session that a client is to use.
func (c *client) keyFor(server *supervisor.Session) (string, error) {
	switch by := server.KeyedBy(); {
	case by == "":
		return "", nil
	case by == PerTenant && c.tenant.name != "":
		return c.tenant.name, nil
	case c.anybody(), by == PerTenant && c.kind != onStream:
		return "", &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: fmt.Sprintf(
			"server %q keeps each %s apart, and without a bearer token this one cannot be told from others: the request was not sent", server.Name(), by)}
	}
	return c.key, nil
}

// attach returns the view through which a client calls a server, and keeps it until the client leaves.
func (c *client) attach(ctx context.Context, server *supervisor.Session) (*view, error) {
	key, err := c.keyFor(server)
	if err != nil {
		return nil, err
	}
	g := c.g
	g.mu.Lock()
	if g.clients[c.id] != c {
		g.mu.Unlock()
		return nil, context.Canceled
	}
	v := g.viewLocked(server, key)
	if _, attached := c.views[v]; !attached {
		c.views[v], v.clients[c] = struct{}{}, subscriptions{}
	}
	g.mu.Unlock()
	if v.after != nil {
		select {
		case <-v.after: // or that release could take this client's first call with it
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return v, nil
}

// lister returns the view whose listings a client is shown: its own once it has
// one, and until then the server's, so that a listing starts no process.
func (c *client) lister(server *supervisor.Session) *view {
	key, _ := c.keyFor(server)
	c.g.mu.Lock()
	defer c.g.mu.Unlock()
	if v := c.g.views[viewKey{server.Name(), key}]; v != nil && v.server == server && !v.lapsed {
		if _, attached := c.views[v]; attached {
			return v
		}
	}
	return c.g.viewLocked(server, "")
}

// detachLocked takes a client off a view, and returns what is then to be told to the supervisor.
func (g *Gateway) detachLocked(c *client, v *view) func() {
	had := v.clients[c]
	delete(v.clients, c)
	if v.key == "" || len(v.clients) > 0 {
		return func() {
			for _, s := range had {
				g.unsubscribeIfUnwanted(v, s.own)
			}
		}
	}
	if g.views[v.viewKey] != v {
		return func() {} // the server has been removed
	}
	released := make(chan struct{})
	delete(g.views, v.viewKey)
	g.releasing[v.viewKey] = released
	v.endLife()
	return func() {
		v.users.Wait()
		_ = v.server.Release(g.life, v.key) // what would not stop is in the supervisor's log
		close(released)
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.releasing[v.viewKey] == released {
			delete(g.releasing, v.viewKey)
		}
	}
}

// inTurn runs f while nobody else tells the view's server of anything that stands.
func (g *Gateway) inTurn(ctx context.Context, v *view, f func(context.Context) error) error {
	ctx, done := g.use(ctx, v)
	defer done()
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
		return f(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// prepare has the server log at level, if that is lower than before, and restores lapsed subscriptions.
// If either fails, the call that follows is still worth making.
func (g *Gateway) prepare(ctx context.Context, v *view, level mcp.LoggingLevel) {
	g.mu.Lock()
	lower := func() bool { return level != "" && (v.level == "" || below(level, v.level)) }
	due := v.lapsed || lower()
	g.mu.Unlock()
	if !due {
		return
	}
	_ = g.inTurn(ctx, v, func(ctx context.Context) error {
		g.mu.Lock()
		setLevel, lapsed := lower(), v.takeLapsedLocked()
		g.mu.Unlock()
		for _, uri := range lapsed {
			_ = v.server.Subscribe(ctx, &mcp.SubscribeParams{URI: uri})
		}
		if setLevel {
			err := v.server.SetLoggingLevel(ctx, &mcp.SetLoggingLevelParams{Level: level})
			if failed, ok := errors.AsType[*messages.CallError](err); !ok || failed.Delivery == messages.Answered || errors.Is(err, messages.ErrUnsupported) {
				g.mu.Lock()
				defer g.mu.Unlock()
				v.level = level
			}
		}
		return nil
	})
}
