//go:build replicas && linux

package replicas

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A client is mcpvisor's own, which reconnects, and repeats only what was not sent.
type client struct {
	*supervisor.Session
	tenant int
}

func (c *cluster) newSupervisor(options supervisor.Options) *supervisor.Supervisor {
	sup, err := supervisor.New(options)
	c.must(err)
	c.Cleanup(func() { _ = sup.Close(c.ctx) })
	return sup
}

// ordinary lets net/http send a request again when a proxy invites it to, as
// it does for most programs. mcpvisor's own bodies prevent that.
type ordinary struct{ *http.Transport }

func (o ordinary) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		if err = errors.Join(err, r.Body.Close()); err != nil {
			return nil, err
		}
		r = r.Clone(r.Context())
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Body, _ = r.GetBody()
	}
	return o.Transport.RoundTrip(r)
}

func (c *cluster) connect(sup *supervisor.Supervisor, tenant int, era chaos.Era) client {
	pool := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.roots}, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 8}
	c.Cleanup(pool.CloseIdleConnections)
	session, err := sup.Add(supervisor.Server{
		Name: fmt.Sprintf("tenant%d-%s", tenant, era), Legacy: era == chaos.Legacy, Policy: supervisor.Policy{MaxInFlight: 2},
		Transport: transport.HTTP{URL: c.url, Client: &http.Client{Transport: ordinary{pool}}, Headers: map[string]string{"Authorization": "Bearer " + c.token(tenant, era)}},
	})
	c.must(err)
	_, err = session.ListTools(c.ctx, nil)
	c.must(err)
	if version := session.InitializeResult().ProtocolVersion; (version < "2026") != (era == chaos.Legacy) {
		c.Fatalf("%s speaks %s", session.Name(), version)
	}
	return client{session, tenant}
}

// act calls a tool that is not safe to repeat, on the server of the tenant's era.
func (c client) act(ctx context.Context, id string, steps ...string) error {
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: catalog.Name(string(eras[c.tenant%2]), chaos.Act), Arguments: chaos.Args(id, steps...)})
	if err != nil {
		return err
	} else if text := result.Content[0].(*mcp.TextContent).Text; result.IsError || text != "done "+id {
		return fmt.Errorf("the result is %q", text)
	}
	return nil
}

func notSent(err error) bool {
	failed, ok := errors.AsType[*messages.CallError](err)
	return ok && failed.Delivery == messages.NotSent
}

// A call is what a client saw.
type call struct {
	client
	id           string
	began, ended time.Time // ended is zero while it is open
	err          error
}

func (c call) served() bool { return !c.ended.IsZero() && c.err == nil }

// A load keeps two calls going for each client: a short one, and one that may outlast the drain delay.
type load struct {
	*cluster
	clients []client
	stop    func() // waits for the open calls

	mu    sync.Mutex
	calls []call
}

func (c *cluster) startLoad() *load {
	l := &load{cluster: c}
	// A gateway lets the calls of clients that can be asked take turns at a legacy server.
	sup := c.newSupervisor(supervisor.Options{NoElicitation: true})
	for tenant := range tenants {
		for _, era := range eras {
			l.clients = append(l.clients, c.connect(sup, tenant, era))
		}
	}
	for i, each := range l.clients {
		if i%10 == 0 { // a child, which only its gateway can end
			c.must(each.act(c.ctx, fmt.Sprint("spawn", i), "spawn"))
		}
	}
	var lanes sync.WaitGroup
	going, stop := context.WithCancel(c.ctx)
	l.stop = func() {
		stop()
		lanes.Wait()
	}
	c.Cleanup(l.stop)
	for _, each := range l.clients {
		lanes.Go(func() { l.drive(going, each, 50*time.Millisecond) })
		lanes.Go(func() { l.drive(going, each, drainDelay) })
	}
	return l
}

// drive makes a call a second at most. Its side effect comes first, so that a fault finds most calls past it.
func (l *load) drive(going context.Context, c client, length time.Duration) {
	for next := time.After(rand.N(time.Second)); ; {
		select {
		case <-going.Done():
		case <-next:
			next = time.After(time.Second)
		}
		if going.Err() != nil {
			return
		}
		l.mu.Lock()
		n := len(l.calls)
		id := fmt.Sprint(c.Name(), "-", n)
		l.calls = append(l.calls, call{client: c, id: id, began: time.Now()})
		l.mu.Unlock()
		err := c.act(l.ctx, id, "run", fmt.Sprintf("sleep %dms", (length/2+rand.N(length)).Milliseconds()))
		l.mu.Lock()
		l.calls[n].ended, l.calls[n].err = time.Now(), err
		l.mu.Unlock()
	}
}

func (l *load) seen() []call {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

// settle waits until the calls that are open have ended, and every client has been served since.
func (l *load) settle() {
	l.Helper()
	from := time.Now()
	l.until("every client is served", func() bool {
		served, open := map[client]bool{}, []string{}
		for _, c := range l.seen() {
			if c.began.Before(from) && c.ended.IsZero() {
				open = append(open, c.id)
			} else if c.began.After(from) && c.served() {
				served[c.client] = true
			}
		}
		if time.Since(from) > 30*time.Second {
			for _, c := range l.clients {
				if !served[c] {
					l.Logf("%s is not served: %+v", c.Name(), c.Status())
				}
			}
			l.Fatalf("the load does not settle; still open: %v", open)
		}
		return len(open) == 0 && len(served) == len(l.clients)
	})
}

// A place is the process that ran a call.
type place struct {
	gateway *gateway
	pid     int
}

// runs returns, by the ledgers, where each call ran.
func (c *cluster) runs() map[string][]place {
	runs := map[string][]place{}
	for _, g := range c.gateways {
		for _, ledger := range g.ledgers {
			c.must(ledger.Err())
		}
		for _, run := range g.find(chaos.Entry{Kind: chaos.Run}) {
			runs[run.ID] = append(runs[run.ID], place{g, run.PID})
		}
	}
	return runs
}

// homes returns where each tenant is served now, which must be one place for both its tokens.
func (l *load) homes() (homes [tenants]place) {
	l.Helper()
	calls, latest := l.seen(), map[client]place{}
	runs := l.runs()
	for _, c := range calls {
		if c.served() && len(runs[c.id]) > 0 {
			latest[c.client] = runs[c.id][0]
		}
	}
	for c, at := range latest {
		if other := homes[c.tenant]; other != (place{}) && other != at {
			l.Fatalf("tenant%d is served by process %d of %s and by process %d of %s", c.tenant, at.pid, at.gateway.name, other.pid, other.gateway.name)
		}
		homes[c.tenant] = at
	}
	return homes
}
