// Package gateway serves a supervisor's servers as one MCP server, in either
// era: on a pair of streams, over Streamable HTTP, or in process.
//
// Tools and prompts go by the catalog's names. Resources keep their URIs, unless
// two servers have the same. A server whose KeyedBy is [PerTenant] has a session
// for each tenant, and one with any other KeyedBy a session for each client.
//
// # Concurrency
//
// A [Gateway] is safe for concurrent use. Each request has a goroutine, which waits
// for the supervisor. One more follows the supervisor's events and waits for
// nobody: notifications go through a bounded outbox for each client. One mutex
// guards who is connected to what, and is never held across I/O.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// The values of a server's KeyedBy that a gateway knows. The key is the tenant,
// or for a client its tenant, a slash and some random letters.
const (
	PerClient = "client"
	PerTenant = "tenant"
)

// Options configures a [Gateway]. The zero value serves all servers, and over HTTP
// only to loopback. A zero field means its default, which is given in brackets.
type Options struct {
	// Server passes that one server through, with its names unchanged.
	Server string
	// Once admits one client only. See [Gateway.Wait].
	Once bool
	// MaxMessageBytes bounds what a client sends at once (16 MiB).
	MaxMessageBytes int
	// IdleTimeout is how long an HTTP client may have no request and no stream open
	// before it counts as gone (30 min, or 1 min with Once).
	IdleTimeout time.Duration

	// Authenticate returns the tenant that a bearer token belongs to, or an error.
	// With it every HTTP request needs a token, and may come from anywhere. It is asked
	// again every 10 s for a stream of notifications. A tenant's name has no slash.
	Authenticate func(ctx context.Context, token string) (tenant string, err error)
	// Hosts are the names, without a port, that the Host header may have beside
	// loopback's. With Authenticate, none means any.
	Hosts []string
	// Origins are the other sites whose pages may call it, such as "https://app.example.com".
	Origins []string
	// MaxClients bounds the clients (10,000). A tenant may have a tenth of them,
	// and past that loses its longest idle.
	MaxClients int
	// RequestsPerSecond bounds each tenant's HTTP requests, in bursts of two
	// seconds' worth (1,000, or no limit without Authenticate).
	RequestsPerSecond int
}

// A Gateway is an MCP server in front of a supervisor's servers. It is an [net/http.Handler].
type Gateway struct {
	sup     *supervisor.Supervisor
	options Options
	life    context.Context // ends when it has closed
	endLife context.CancelFunc
	tasks   sync.WaitGroup
	leavers sync.WaitGroup // the clients that are being ended

	done   context.Context // ends with the one client
	finish context.CancelCauseFunc

	mu        sync.Mutex
	clients   map[string]*client // by session id, or by the digest of a credential
	tenants   map[string]*tenant
	views     map[viewKey]*view
	releasing map[viewKey]chan struct{} // closed once the key's session has gone
	visited   bool                      // a client has come
	draining  bool
	calls     int
	quiet     chan struct{} // closed when it is draining, and has no call
}

// ErrNoClient says that the one client never came.
var ErrNoClient = errors.New("no client came")

// New returns a gateway, which follows the servers as they are added, changed and removed.
func New(sup *supervisor.Supervisor, options Options) (*Gateway, error) {
	if err := options.resolve(); err != nil {
		return nil, fmt.Errorf("gateway: Options.%w", err)
	}
	if options.Server != "" && sup.Session(options.Server) == nil {
		return nil, fmt.Errorf("gateway: Options.Server: the supervisor has no server named %q", options.Server)
	}
	g := &Gateway{
		sup: sup, options: options, quiet: make(chan struct{}),
		clients: map[string]*client{}, tenants: map[string]*tenant{}, views: map[viewKey]*view{}, releasing: map[viewKey]chan struct{}{},
	}
	g.life, g.endLife = context.WithCancel(context.Background())
	g.done, g.finish = context.WithCancelCause(g.life)
	events := sup.Events(g.life)
	g.tasks.Go(func() { g.follow(events) })
	if options.Once {
		g.tasks.Go(g.awaitVisit)
	}
	return g, nil
}

func (o *Options) resolve() error {
	if min(o.MaxMessageBytes, o.MaxClients, o.RequestsPerSecond) < 0 || o.IdleTimeout < 0 {
		return errors.New("MaxMessageBytes, MaxClients, RequestsPerSecond or IdleTimeout is negative")
	}
	if o.Once {
		o.IdleTimeout = cmp.Or(o.IdleTimeout, time.Minute)
	}
	if o.Authenticate != nil {
		o.RequestsPerSecond = cmp.Or(o.RequestsPerSecond, 1000)
	}
	o.IdleTimeout = cmp.Or(o.IdleTimeout, 30*time.Minute)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, 16<<20)
	o.MaxClients = cmp.Or(o.MaxClients, 10_000)
	return checkSites(o.Hosts, o.Origins)
}

func (g *Gateway) awaitVisit() {
	select {
	case <-g.life.Done():
	case <-time.After(g.options.IdleTimeout):
		g.mu.Lock()
		defer g.mu.Unlock()
		if !g.visited {
			g.visited = true
			g.finish(fmt.Errorf("%w within %v", ErrNoClient, g.options.IdleTimeout))
		}
	}
}

// Wait returns when the gateway has closed or, with Options.Once, when its
// client has left. If none comes within IdleTimeout, it returns [ErrNoClient].
func (g *Gateway) Wait() error {
	<-g.done.Done()
	if err := context.Cause(g.done); errors.Is(err, ErrNoClient) {
		return err
	}
	return nil
}

// Close refuses new clients and calls, lets the open calls finish until ctx ends,
// and then ends every client and its keyed sessions. The supervisor stays open.
func (g *Gateway) Close(ctx context.Context) (err error) {
	g.mu.Lock()
	if !g.draining && g.calls == 0 {
		close(g.quiet)
	}
	g.draining = true
	g.mu.Unlock()
	select {
	case <-g.quiet:
	case <-ctx.Done():
	}

	g.mu.Lock()
	if g.calls > 0 {
		err = fmt.Errorf("gateway: %d calls were cut off: %w", g.calls, ctx.Err())
	}
	for _, c := range g.clients {
		g.dropLocked(c)
	}
	g.mu.Unlock()
	defer context.AfterFunc(ctx, g.endLife)()
	g.finish(nil)
	g.leavers.Wait()
	g.endLife()
	g.tasks.Wait()
	return err
}

// beginCall counts a call, unless the gateway is closing.
func (g *Gateway) beginCall() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.draining {
		g.calls++
	}
	return !g.draining
}

func (g *Gateway) endCall() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.calls--; g.calls == 0 && g.draining {
		close(g.quiet)
	}
}

// servers returns the servers that are served, in order of name.
func (g *Gateway) servers() []*supervisor.Session {
	if g.options.Server == "" {
		return g.sup.Sessions()
	}
	if only := g.sup.Session(g.options.Server); only != nil {
		return []*supervisor.Session{only}
	}
	return nil
}

// named returns what clients call a server's tool, prompt or resource.
func (g *Gateway) named(server *supervisor.Session, own string) string {
	if g.options.Server != "" {
		return own
	}
	return catalog.Name(server.Name(), own)
}
