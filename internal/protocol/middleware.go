package protocol

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/messages"
)

func (c *Conn) newClient(t *tap, h *handshake) *mcp.Client {
	client := mcp.NewClient(c.config.Client, &mcp.ClientOptions{
		Logger:         c.config.Log.Slog("go-sdk", c.config.Secrets.Mask),
		Capabilities:   c.config.Capabilities,
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	})
	// Each of these wraps those before it.
	client.AddSendingMiddleware(t.exchange)
	client.AddSendingMiddleware(c.config.Sending...)
	client.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		c.send = next
		return h.steer(next)
	})
	client.AddReceivingMiddleware(c.questions(t))
	client.AddReceivingMiddleware(c.config.Receiving...)
	client.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		t.receive = func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			result, err := guard.Call(func() (mcp.Result, error) { return next(ctx, method, req) })
			if panicked, ok := errors.AsType[*messages.PanicError](err); ok {
				c.hooks.Event(&messages.Panicked{Err: panicked})
				err = &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "internal error"}
			}
			return result, err
		}
		return t.receive
	})
	return client
}

// showNotice lets the host's receiving middleware see a notification. It runs
// on the goroutine that reads the link, so it sees them in order, and none queue.
func (t *tap) showNotice(m *jsonrpc.Request) {
	var req mcp.Request
	switch m.Method {
	case "notifications/progress":
		req = noticeOf[mcp.ProgressNotificationParams](t, m)
	case "notifications/message":
		req = noticeOf[mcp.LoggingMessageParams](t, m)
	case "notifications/resources/updated":
		req = noticeOf[mcp.ResourceUpdatedNotificationParams](t, m)
	case "notifications/tools/list_changed":
		req = noticeOf[mcp.ToolListChangedParams](t, m)
	case "notifications/prompts/list_changed":
		req = noticeOf[mcp.PromptListChangedParams](t, m)
	case "notifications/resources/list_changed":
		req = noticeOf[mcp.ResourceListChangedParams](t, m)
	case "notifications/elicitation/complete":
		req = noticeOf[mcp.ElicitationCompleteParams](t, m)
	}
	if req != nil {
		_, _ = t.receive(t.life, m.Method, req)
	}
}

func noticeOf[T any, P interface {
	*T
	mcp.Params
}](t *tap, m *jsonrpc.Request) mcp.Request {
	params, session := P(new(T)), t.session.Load()
	if session == nil || (len(m.Params) > 0 && unmarshal(m.Params, params) != nil) {
		return nil
	}
	return &mcp.ClientRequest[P]{Session: session, Params: params}
}
