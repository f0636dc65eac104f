package protocol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// exchange is the innermost sending middleware. The SDK is only told that a
// reply came; the reply itself is taken from the tap, and decoded here.
func (t *tap) exchange(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if isNotification(method) {
			return next(ctx, method, req)
		}
		call, ok := ctx.Value(callKey{}).(*Call)
		if !ok {
			call = new(Call)
		}
		r := &request{call: call, ended: make(chan struct{})}
		ctx = context.WithValue(ctx, requestKey{}, r)
		if t.remote != nil {
			ctx = wire.WithLabels(ctx, t.conn.labels(req.GetParams(), call))
		}
		carrier := method
		if call.encoded != nil {
			// The SDK numbers and awaits a request that it has nothing to
			// encode or decode for, and Write puts the call in its place.
			carrier, req = "ping", &mcp.ClientRequest[mcp.Params]{Session: t.session.Load()}
		}
		empty, err := next(ctx, carrier, req)
		raw, err := t.conclude(ctx, r, err)
		if err != nil {
			return nil, err
		}
		return t.decode(method, raw, empty, call)
	}
}

// conclude returns a request's outcome, once the SDK has stopped waiting for it with sdkErr.
func (t *tap) conclude(ctx context.Context, r *request, sdkErr error) ([]byte, error) {
	if r.id == 0 {
		if cause := context.Cause(t.life); cause != nil {
			return nil, cause
		}
		return nil, fmt.Errorf("%w: %w", messages.ErrInvalid, sdkErr)
	}
	abandoned := sdkErr != nil && errors.Is(context.Cause(ctx), ErrAbandoned)
	if abandoned || (sdkErr != nil && r.call.acknowledged != nil) {
		t.cancel(r)
	}
	if abandoned && r.call.Owner != nil && r.call.Receipt.Sent() && !t.modern.Load() {
		linger := time.NewTimer(Linger)
		defer linger.Stop()
		select {
		case <-r.ended:
		case <-linger.C:
		case <-t.life.Done():
		}
	}
	if sdkErr == nil || t.take(r.id) == nil {
		<-r.ended
		return r.result, r.err
	}
	if failed, ok := errors.AsType[*unsent](sdkErr); ok && ctx.Err() == nil {
		return nil, failed.error
	}
	return nil, cmp.Or(context.Cause(ctx), context.Cause(t.life), sdkErr)
}

// cancel tells the server, once, that nobody waits for a request that it has. A
// ping or a listing is not worth adding to what a busy server has to read.
func (t *tap) cancel(r *request) {
	r.cancelled.Do(func() {
		id, _ := jsonrpc.MakeID(float64(r.id))
		if (r.call.Owner == nil && r.call.acknowledged == nil) || !r.call.Receipt.Sent() || t.request(id) != r {
			return
		}
		ctx, cancel := context.WithTimeout(t.life, Linger)
		defer cancel()
		params := fmt.Appendf(nil, `{"requestId":%d,"reason":"the caller no longer waits"}`, r.id)
		_ = t.send(ctx, &jsonrpc.Request{Method: methodCancelled, Params: params}, new(wire.Receipt))
	})
}

// cancelAbandoned makes sure that the cancellations which are due come before the next message.
func (t *tap) cancelAbandoned() {
	for _, r := range t.open() {
		if r.call.Receipt.Withdrawn() {
			t.cancel(r)
		}
	}
}
