package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/messages"
)

// subscriptions holds one client's on one view, by the URI that the client knows.
type subscriptions map[string]subscription

type subscription struct {
	own     string // the URI that the server knows
	streams int    // a modern client may listen on several
}

// maxSubscriptions keeps one client from taking all that a shared server may have.
const maxSubscriptions = 256

// listen serves a modern client's stream. A resource that cannot be followed is left out of the
// acknowledgment, so that it costs the rest nothing. With no rest, its failure is the answer.
func (c *client) listen(ctx context.Context, wanted *mcp.NotificationSubscriptions, bySDK func() (mcp.Result, error)) (mcp.Result, error) {
	if wanted == nil {
		return bySDK()
	}
	var granted []string
	var failure error
	defer func() {
		for _, uri := range granted {
			c.unsubscribe(uri)
		}
	}()
	for _, uri := range wanted.ResourceSubscriptions {
		if slices.Contains(granted, uri) {
			continue
		} else if err := c.subscribe(ctx, uri, true); err != nil {
			failure = err
		} else {
			granted = append(granted, uri)
		}
	}
	if failure != nil && granted == nil && !wanted.ToolsListChanged && !wanted.PromptsListChanged && !wanted.ResourcesListChanged {
		return nil, failure
	}
	wanted.ResourceSubscriptions = granted
	return bySDK()
}

// subscribe has a client told of a resource's changes. Each stream's subscription counts; a legacy client has one.
func (c *client) subscribe(ctx context.Context, uri string, forStream bool) error {
	g := c.g
	v, own, err := c.findResource(ctx, uri)
	if err != nil {
		return c.refusal(err)
	}
	g.prepare(ctx, v, "")
	return c.refusal(g.inTurn(ctx, v, func(ctx context.Context) error {
		g.mu.Lock()
		mine, attached := v.clients[c]
		wanted, s := v.wantsLocked(own), mine[uri]
		full := s.streams == 0 && len(mine) >= maxSubscriptions
		if attached && !full && (s.streams == 0 || forStream) {
			mine[uri] = subscription{own, s.streams + 1}
		}
		g.mu.Unlock()
		if full {
			return invalid("a client may subscribe to %d resources of one server", maxSubscriptions)
		} else if wanted || !attached {
			return nil
		}
		err := v.server.Subscribe(ctx, &mcp.SubscribeParams{URI: own})
		if err != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			delete(v.clients[c], uri)
		}
		if errors.Is(err, messages.ErrUnsupported) {
			return invalid("server %q offers no subscriptions", v.name)
		}
		return err
	}))
}

func (c *client) unsubscribe(uri string) {
	g := c.g
	g.mu.Lock()
	defer g.mu.Unlock()
	for v := range c.views {
		switch s := v.clients[c][uri]; s.streams {
		case 0:
		case 1:
			delete(v.clients[c], uri)
			g.tasks.Go(func() { g.unsubscribeIfUnwanted(v, s.own) })
		default:
			v.clients[c][uri] = subscription{s.own, s.streams - 1}
		}
	}
}

func (g *Gateway) unsubscribeIfUnwanted(v *view, own string) {
	_ = g.inTurn(g.life, v, func(ctx context.Context) error {
		g.mu.Lock()
		wanted := v.wantsLocked(own) || v.lapsed || g.views[v.viewKey] != v
		g.mu.Unlock()
		if wanted {
			return nil
		}
		return v.server.Unsubscribe(ctx, &mcp.UnsubscribeParams{URI: own})
	})
}

// wantsLocked reports whether any client subscribes to a URI of the server's.
func (v *view) wantsLocked(own string) bool {
	for _, subscribed := range v.clients {
		if subscribed[own].own == own || subscribed[qualified(v.name, own)].own == own {
			return true
		}
	}
	return false
}

// takeLapsedLocked returns the subscriptions that are to be asked for again, and tells their clients to read afresh.
func (v *view) takeLapsedLocked() (uris []string) {
	if !v.lapsed {
		return nil
	}
	v.lapsed = false
	for c, subscribed := range v.clients {
		for uri, s := range subscribed {
			uris = append(uris, s.own)
			c.resourceUpdatedLocked(uri)
		}
	}
	slices.Sort(uris)
	return slices.Compact(uris)
}

// updatedLocked tells those who subscribe to a resource, or to what it is a part of.
func (v *view) updatedLocked(own string) {
	for c, subscribed := range v.clients {
		for uri, s := range subscribed {
			if part, ok := strings.CutPrefix(own, s.own); ok && (part == "" || strings.HasSuffix(s.own, "/") || strings.ContainsAny(part[:1], "/#?")) {
				c.resourceUpdatedLocked(uri)
			}
		}
	}
}
