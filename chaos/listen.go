package chaos

import (
	"context"
	"maps"
)

const toolsChanged = "notifications/tools/list_changed"

func (s *session) listen(r *request) error {
	honoured := object{}
	if r.params.Notifications.ToolsListChanged {
		honoured["toolsListChanged"] = true
	}
	// The stream is known before the client can learn of it, or a change made
	// over another connection could be missed.
	acknowledged := make(chan struct{})
	s.mu.Lock()
	s.listens[r] = acknowledged
	s.mu.Unlock()
	ack := notification("notifications/subscriptions/acknowledged", object{"_meta": r.subscription(), "notifications": honoured})
	if err := s.send(r.ctx, r.out, ack); err != nil {
		return err
	}
	close(acknowledged)
	return r.ignore()
}

func (r *request) subscription() object {
	return object{"io.modelcontextprotocol/subscriptionId": r.id}
}

// announce sends one notification to everyone who is owed it. A stream that
// has just ended is no concern of the caller's.
func (inc *incarnation) announce(ctx context.Context, method string) error {
	for _, s := range inc.sessions.values() {
		s.mu.Lock()
		listens, legacy := maps.Clone(s.listens), s.legacy != nil
		s.mu.Unlock()
		for r, acknowledged := range listens {
			if r.params.Notifications.ToolsListChanged && wait(r.ctx, acknowledged) == nil {
				_ = s.send(r.ctx, r.out, notification(method, object{"_meta": r.subscription()}))
			}
		}
		if legacy {
			_ = s.send(ctx, s.out, notification(method, object{}))
		}
	}
	return ctx.Err()
}

// endListens sends both signs of a graceful end that the specification names,
// or over HTTP the one that applies there.
func (s *session) endListens() {
	s.mu.Lock()
	listens := s.listens
	s.listens = map[*request]chan struct{}{}
	s.mu.Unlock()
	for r, acknowledged := range listens {
		if wait(r.ctx, acknowledged) != nil {
			continue
		}
		if _, overHTTP := r.out.(*exchange); !overHTTP {
			_ = s.send(r.ctx, r.out, notification("notifications/cancelled", object{"_meta": r.subscription(), "requestId": r.id}))
		}
		_ = s.reply(r, object{"_meta": r.subscription()})
		r.cancel()
	}
}
