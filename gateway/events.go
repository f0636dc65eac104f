package gateway

import (
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// follow passes what happens to the servers on to their clients.
func (g *Gateway) follow(events <-chan messages.Event) {
	for _, server := range g.servers() {
		if server.Status().State == messages.Ready {
			g.discover(server)
		}
	}
	for event := range events {
		if from := event.From(); g.options.Server == "" || from.Server == g.options.Server || from.Server == "" {
			g.mu.Lock()
			g.happenedLocked(event, g.views[viewKey{from.Server, from.Key}])
			g.mu.Unlock()
		}
	}
}

// discover reads all of a server's listings. The supervisor follows only those that have been read,
// compares only the tools at a restart, and does not keep a keyed server's own session for long.
func (g *Gateway) discover(server *supervisor.Session) {
	g.tasks.Go(func() {
		for _, list := range protocol.Lists[1:] {
			_, _ = fetch(g.life, server, list) // a failure is in the server's status
		}
	})
}

// happenedLocked takes an event. v is the view that it is about, if there is one.
func (g *Gateway) happenedLocked(event messages.Event, v *view) {
	switch e := event.(type) {
	case *messages.EventsDropped:
		g.missedLocked()
	case *messages.ListChanged:
		g.changedLocked(e.Key, v, e.List)
	case *messages.StateChanged:
		g.stateChangedLocked(e)
	}
	if v == nil {
		return
	}
	switch e := event.(type) {
	case *messages.ResourceUpdated:
		v.updatedLocked(e.URI)
	case *messages.UpdatesMissed:
		for _, uri := range e.URIs {
			v.updatedLocked(uri)
		}
	case *messages.Logged:
		for c := range v.clients {
			// It names no call, so on a server that tenants share it could be about any of them.
			if level := c.level.Load(); (v.key != "" || g.options.Authenticate == nil) && (level == nil || !below(e.Params.Level, *level)) {
				c.postLocked("", func(ctx context.Context) { c.tellLegacy(ctx, "notifications/message", e.Params) })
			}
		}
	case *messages.ElicitationCompleted:
		for c := range v.clients {
			if slices.Contains(c.urlAsks, e.ID) {
				c.postLocked("completed "+e.ID, func(ctx context.Context) {
					c.tellLegacy(ctx, "notifications/elicitation/complete", &mcp.ElicitationCompleteParams{ElicitationID: e.ID})
				})
			}
		}
	case *messages.Retired:
		switch e.Reason {
		case messages.Unused, messages.TooOld, messages.TooLarge: // the supervisor restores what stood
		case messages.Reconfigured:
			v.lapsed, v.level = true, ""
			g.tasks.Go(func() { g.prepare(g.life, v, "") })
		default: // it waits for the next call, lest keys evict each other for ever
			v.lapsed, v.level = true, ""
		}
	}
}

func (g *Gateway) stateChangedLocked(e *messages.StateChanged) {
	switch server := g.sup.Session(e.Server); {
	case e.Key != "":
	case e.State == messages.Closed:
		for k, v := range g.views {
			if k.name == e.Server && v.server != server {
				delete(g.views, k)
				for c := range v.clients {
					delete(c.views, v)
				}
				clear(v.clients)
			}
		}
		g.changedLocked("", nil, protocol.Lists...)
	case e.State == messages.Ready && server != nil:
		g.viewLocked(server, "").stalled = false
		g.discover(server)
	}
}

// changedLocked tells all who are shown a view's listings that some have changed.
func (g *Gateway) changedLocked(key string, v *view, lists ...messages.List) {
	for _, list := range lists {
		if v != nil {
			delete(v.indexes, list)
			v.changes, v.stalled = v.changes+1, false
		}
		if key == "" {
			for _, c := range g.clients {
				c.listChangedLocked(list)
			}
		} else if v != nil {
			for c := range v.clients {
				c.listChangedLocked(list)
			}
		}
	}
}

// missedLocked takes it that everything has changed.
func (g *Gateway) missedLocked() {
	for _, v := range g.views {
		clear(v.indexes)
		v.changes, v.stalled, v.level, v.lapsed = v.changes+1, false, "", true
		for c, subscribed := range v.clients {
			for uri := range subscribed {
				c.resourceUpdatedLocked(uri)
			}
		}
	}
	g.changedLocked("", nil, protocol.Lists...)
}
