package gateway

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/messages"
)

const (
	// maxLetters bounds the log messages that wait. The rest are bounded by having subjects.
	maxLetters = 256
	// letterDelay lets a burst of changes become one notification.
	letterDelay = 10 * time.Millisecond
)

// An outbox holds the notifications that belong to no request.
type outbox struct {
	mu      sync.Mutex
	letters []letter
	sending bool
}

// A letter with a subject stands for any number with the same.
type letter struct {
	subject string
	send    func(context.Context)
}

// postLocked queues a notification. Gateway.mu is held, so the client has not been dropped.
func (c *client) postLocked(subject string, send func(context.Context)) {
	o := &c.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if subject == "" && len(o.letters) >= maxLetters || subject != "" && slices.ContainsFunc(o.letters, func(l letter) bool { return l.subject == subject }) {
		return
	}
	if o.letters = append(o.letters, letter{subject, send}); !o.sending {
		o.sending = true
		c.g.tasks.Go(c.emptyOutbox)
	}
}

func (c *client) emptyOutbox() {
	for o := &c.outbox; ; {
		time.Sleep(letterDelay)
		o.mu.Lock()
		letters := o.letters
		o.letters, o.sending = nil, len(letters) > 0
		o.mu.Unlock()
		if len(letters) == 0 {
			return
		}
		for _, l := range letters {
			if c.life.Err() == nil {
				l.send(c.life)
			}
		}
	}
}

// tellLegacy sends a notification, if the client is of the era in which it need not ask for one.
func (c *client) tellLegacy(ctx context.Context, method string, params mcp.Params) {
	for session := range c.server.Sessions() {
		if !c.isModern() {
			_, _ = c.send(ctx, method, &mcp.ServerRequest[mcp.Params]{Session: session, Params: params})
		}
	}
}

func (c *client) listChangedLocked(list messages.List) {
	if list == messages.ResourceTemplates {
		list = messages.Resources
	}
	c.postLocked(string(list), func(ctx context.Context) {
		c.tellLegacy(ctx, "notifications/"+string(list)+"/list_changed", &mcp.ParamsBase{})
		for session := range c.server.Sessions() {
			switch list {
			case messages.Tools:
				_ = session.NotifyToolListChanged(ctx, nil)
			case messages.Prompts:
				_ = session.NotifyPromptListChanged(ctx, nil)
			default:
				_ = session.NotifyResourceListChanged(ctx, nil)
			}
		}
	})
}

func (c *client) resourceUpdatedLocked(uri string) {
	c.postLocked("updated "+uri, func(ctx context.Context) {
		_ = c.server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: uri})
	})
}
