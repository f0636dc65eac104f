package gateway

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A listing is one server's, of which one field is set. Its reader may change it.
type listing struct {
	tools     []*mcp.Tool
	prompts   []*mcp.Prompt
	resources []*mcp.Resource
	templates []*mcp.ResourceTemplate
}

func fetch(ctx context.Context, server *supervisor.Session, list messages.List) (l listing, err error) {
	switch list {
	case messages.Tools:
		l.tools, err = collect(server.Tools(protocol.WithRelay(ctx, &protocol.Relay{}), nil))
	case messages.Prompts:
		l.prompts, err = collect(server.Prompts(ctx, nil))
	case messages.Resources:
		l.resources, err = collect(server.Resources(ctx, nil))
	case messages.ResourceTemplates:
		l.templates, err = collect(server.ResourceTemplates(ctx, nil))
	}
	return l, err
}

func collect[T any](items iter.Seq2[*T, error]) (all []*T, err error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

// A server that has no listing yet holds up the others' for listPatience, once.
// Clients hear of its own when that comes.
const listPatience, stalledPatience = 10 * time.Second, 50 * time.Millisecond

// read returns a view's listing, and keeps an index of it.
func (g *Gateway) read(ctx context.Context, v *view, list messages.List) (listing, *index, error) {
	g.mu.Lock()
	changes := v.changes
	g.mu.Unlock()
	keyed, done := g.use(ctx, v)
	l, err := fetch(keyed, v.server, list)
	done()
	found := g.newIndex(v.server, l)
	g.mu.Lock()
	defer g.mu.Unlock()
	if v.changes == changes && err == nil {
		v.indexes[list] = found
	} else if v.changes == changes && errors.Is(context.Cause(ctx), errStalled) {
		v.stalled = true
	}
	return l, found, err
}

var errStalled = errors.New("the server has no listing yet")

// amongOthers bounds the wait for a view, when other servers' answers wait with it.
func (g *Gateway) amongOthers(ctx context.Context, v *view) (context.Context, context.CancelFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.options.Server != "":
		return ctx, func() {}
	case v.stalled:
		return context.WithTimeoutCause(ctx, stalledPatience, errStalled)
	}
	return context.WithTimeoutCause(ctx, listPatience, errStalled)
}

// listingOf returns what a client is shown of one server.
func (c *client) listingOf(ctx context.Context, server *supervisor.Session, list messages.List) (listing, error) {
	read := func(v *view) (listing, error) {
		ctx, cancel := c.g.amongOthers(ctx, v)
		defer cancel()
		l, _, err := c.g.read(ctx, v, list)
		return l, err
	}
	v := c.lister(server)
	l, err := read(v)
	if err != nil && v.key == "" && server.KeyedBy() != "" {
		// It may be that the server starts only with a tenant's own credentials.
		if own, refused := c.attach(ctx, server); refused == nil {
			return read(own)
		}
	}
	return l, err
}

// list returns all servers' listings as one page. One that fails takes no other with it.
func (c *client) list(ctx context.Context, list messages.List, cursor string) (mcp.Result, error) {
	if cursor != "" {
		return nil, invalid("a listing comes in one page, so there is no cursor to give")
	}
	servers := c.g.servers()
	parts, errs := make([]listing, len(servers)), make([]error, len(servers))
	var reading sync.WaitGroup
	for i, server := range servers {
		reading.Go(func() { parts[i], errs[i] = c.listingOf(ctx, server, list) })
	}
	reading.Wait()
	if err := errors.Join(errs...); err != nil && c.g.options.Server != "" {
		return nil, c.refusal(err)
	}

	all := listing{[]*mcp.Tool{}, []*mcp.Prompt{}, []*mcp.Resource{}, []*mcp.ResourceTemplate{}}
	taken := map[string]bool{}
	for i, part := range parts {
		part.fit(c.version())
		c.g.rename(servers[i], part, taken)
		all = listing{append(all.tools, part.tools...), append(all.prompts, part.prompts...), append(all.resources, part.resources...), append(all.templates, part.templates...)}
	}
	switch list {
	case messages.Prompts:
		return &mcp.ListPromptsResult{Cacheable: private, Prompts: all.prompts}, nil
	case messages.Resources:
		return &mcp.ListResourcesResult{Cacheable: private, Resources: all.resources}, nil
	case messages.ResourceTemplates:
		return &mcp.ListResourceTemplatesResult{Cacheable: private, ResourceTemplates: all.templates}, nil
	}
	return &mcp.ListToolsResult{Cacheable: private, Tools: all.tools}, nil
}

// rename gives a listing the names that clients know. taken holds the URIs of earlier servers.
func (g *Gateway) rename(server *supervisor.Session, l listing, taken map[string]bool) {
	claim := func(uri string) string {
		// A server that lists the gateway's own scheme must not stand in for another.
		if g.options.Server == "" && (taken[uri] || strings.HasPrefix(uri, scheme)) {
			return qualified(server.Name(), uri)
		}
		taken[uri] = true
		return uri
	}
	for _, t := range l.tools {
		t.Name = g.named(server, t.Name)
	}
	for _, p := range l.prompts {
		p.Name = g.named(server, p.Name)
	}
	for _, r := range l.resources {
		r.Name, r.URI = g.named(server, r.Name), claim(r.URI)
	}
	for _, t := range l.templates {
		t.Name, t.URITemplate = g.named(server, t.Name), claim(t.URITemplate)
	}
}
