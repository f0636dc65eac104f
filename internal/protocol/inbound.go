package protocol

import (
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// An inbound is one of the server's requests, from its arrival until its reply is written.
type inbound struct {
	causes    []*Call
	size      int
	cancelled bool
}

// admit passes a server's request on to the SDK, if there is room for it. It
// notes now which calls the request could belong to: by the time it is handled
// those may have ended, and another requester's begun.
func (t *tap) admit(m *jsonrpc.Request, cause jsonrpc.ID) jsonrpc.Message {
	config := t.conn.config
	t.mu.Lock()
	_, repeated := t.inbound[m.ID]
	full := len(t.inbound)+t.replying >= config.MaxRequests || t.inboundLen+len(m.Params) > config.MaxBytes
	if !repeated && !full {
		t.inbound[m.ID] = &inbound{causes: t.causes(cause), size: len(m.Params)}
		t.inboundLen += len(m.Params)
	}
	t.mu.Unlock()

	switch {
	case repeated:
		return nil
	case full:
		// Writing from here slows a flood down to the pace at which the server reads.
		refusal := &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "too many requests are open at once"}
		_ = t.link.Send(t.life, &jsonrpc.Response{ID: m.ID, Error: refusal}, new(wire.Receipt))
		return nil
	}
	return m
}

// causes returns the calls that a request could belong to, oldest first.
func (t *tap) causes(stream jsonrpc.ID) (calls []*Call) {
	if r := t.requests[wire.Number(stream)]; r != nil && r.call.Owner != nil {
		return []*Call{r.call}
	} else if stream.IsValid() {
		return nil // it belongs to no call that is still open
	}
	for _, r := range t.byToken {
		if r.call.Receipt.Sent() {
			calls = append(calls, r.call)
		}
	}
	slices.SortFunc(calls, func(a, b *Call) int { return int(a.token - b.token) })
	return calls
}

// withdraw reports whether id is an open request that was not withdrawn before.
func (t *tap) withdraw(id jsonrpc.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.inbound[id]
	if in == nil || in.cancelled {
		return false
	}
	in.cancelled = true
	return true
}

func (t *tap) lookUp(id jsonrpc.ID) inbound {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.inbound[id]; in != nil {
		return *in
	}
	return inbound{cancelled: true}
}

// respond writes the reply to a server's request, and only then makes room for
// another, so that a server that does not read cannot pile replies up.
func (t *tap) respond(m *jsonrpc.Response) (err error) {
	in := t.lookUp(m.ID)
	// A server may use an id again the moment it has its reply.
	t.mu.Lock()
	delete(t.inbound, m.ID)
	t.replying++
	t.mu.Unlock()
	if !in.cancelled {
		// A server that got "cancel" first might carry on with the call.
		if slices.ContainsFunc(in.causes, func(c *Call) bool { return c.Receipt.Withdrawn() }) {
			t.cancelAbandoned()
		}
		err = t.send(t.life, m, new(wire.Receipt))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replying--
	t.inboundLen -= in.size
	return err
}

// questions is the receiving middleware that hands inline questions to the keeper.
func (c *Conn) questions(t *tap) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			question, ok := req.GetParams().(mcp.InputRequest)
			switch {
			case !ok:
				return next(ctx, method, req)
			case t.modern.Load():
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: "this protocol version asks through input_required results"}
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(t.life, cancel)()
			return c.hooks.Ask(ctx, question, t.lookUp(req.GetID()).causes)
		}
	}
}
