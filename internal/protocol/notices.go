package protocol

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// notice handles a notification here and now. The SDK would queue it without
// bound, and let a reply overtake it.
func (t *tap) notice(m *jsonrpc.Request, cause jsonrpc.ID) (forSDK jsonrpc.Message) {
	c := t.conn
	if len(c.config.Receiving) > 0 {
		t.showNotice(m)
	}
	switch m.Method {
	case "notifications/progress":
		t.progress(m.Params)
	case "notifications/tools/list_changed":
		c.noteChange(messages.Tools)
	case "notifications/prompts/list_changed":
		c.noteChange(messages.Prompts)
	case "notifications/resources/list_changed":
		c.noteChange(messages.Resources, messages.ResourceTemplates)
	case "notifications/message":
		t.log(m.Params, cause)
	case "notifications/resources/updated":
		var p struct {
			URI string `json:"uri"`
		}
		if unmarshal(m.Params, &p) == nil && p.URI != "" && len(p.URI) <= 2*maxNoticeText {
			c.hooks.Event(&messages.ResourceUpdated{URI: p.URI})
		}
	case "notifications/elicitation/complete":
		var p mcp.ElicitationCompleteParams
		if unmarshal(m.Params, &p) == nil && len(p.ElicitationID) <= maxNoticeText {
			c.hooks.Event(&messages.ElicitationCompleted{ID: p.ElicitationID})
		}
	case "notifications/subscriptions/acknowledged":
		t.acknowledged(m.Params)
	case methodCancelled:
		return t.cancelled(m)
	}
	return nil
}

func (c *Conn) noteChange(lists ...messages.List) {
	for _, list := range lists {
		if c.changed[list].CompareAndSwap(false, true) {
			c.hooks.Changed(list)
		}
	}
}

func (t *tap) cancelled(m *jsonrpc.Request) (forSDK jsonrpc.Message) {
	var p struct {
		RequestID json.RawMessage `json:"requestId"`
	}
	if unmarshal(m.Params, &p) != nil {
		return nil
	}
	id := wire.ParseID(p.RequestID)
	if t.withdraw(id) {
		return m
	}
	// This is also how a modern server ends a listen stream.
	if r := t.request(id); r != nil && r.call.acknowledged != nil {
		return t.reply(&jsonrpc.Response{ID: id, Result: emptyResult})
	}
	return nil
}

func (t *tap) acknowledged(params []byte) {
	var p struct {
		Meta          map[string]json.RawMessage    `json:"_meta"`
		Notifications mcp.NotificationSubscriptions `json:"notifications"`
	}
	if unmarshal(params, &p) != nil {
		return
	}
	if r := t.request(wire.ParseID(p.Meta[mcp.MetaKeySubscriptionID])); r != nil && r.call.acknowledged != nil {
		r.call.acknowledged(p.Notifications)
	}
}

func (t *tap) request(id jsonrpc.ID) *request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.requests[wire.Number(id)]
}

// Reports end up in mailboxes that have no bound, so a call passes on its first
// ProgressBurst as they come, and after those the latest in each progressGap.
const (
	ProgressBurst = 1024
	progressGap   = 50 * time.Millisecond
	maxNoticeText = 4 << 10
)

// pace belongs to the goroutine that reads the link.
type pace struct {
	passed   int
	passedAt time.Time
	held     *mcp.ProgressNotificationParams // the latest report, if it has not been passed on
}

func (t *tap) progress(params []byte) {
	var p struct {
		Token    json.RawMessage `json:"progressToken"`
		Progress float64         `json:"progress"`
		Total    float64         `json:"total"`
		Message  string          `json:"message"`
		Meta     json.RawMessage `json:"_meta"`
	}
	if unmarshal(params, &p) != nil {
		return
	}
	t.mu.Lock()
	r := t.byToken[wire.Number(wire.ParseID(p.Token))]
	t.mu.Unlock()
	if r == nil {
		return
	}
	r.call.Receipt.Touch()
	report := &mcp.ProgressNotificationParams{
		ProgressToken: r.call.theirToken, Progress: p.Progress, Total: p.Total,
		Message: strings.Clone(text.Head(p.Message, maxNoticeText)),
	}
	if len(p.Meta) > 0 && len(p.Meta) <= maxNoticeText {
		_ = unmarshal(p.Meta, &report.Meta)
	}
	if r.pace.held = report; r.pace.passed < ProgressBurst || time.Since(r.pace.passedAt) >= progressGap {
		t.report(r, report)
	}
}

func (t *tap) report(r *request, report *mcp.ProgressNotificationParams) {
	r.pace = pace{passed: r.pace.passed + 1, passedAt: time.Now()}
	r.call.Owner.Progress(r.call, report)
}
