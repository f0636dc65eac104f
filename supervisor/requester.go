package supervisor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A requester is a [Requester] or an actor. Its identity is its address in memory.
type requester struct {
	Requester
	pid *actor.PID
}

func (r *requester) listens() bool { return r != nil && (r.pid != nil || r.Progress != nil) }

// asker returns the call's requester if that can answer questions, and otherwise nil.
func (c *call) asker() *requester {
	if r := c.requester; r != nil && (r.pid != nil || r.Elicit != nil || r.Sample != nil) {
		return r
	}
	return nil
}

// callbackContext keeps the values of a call's context, its key and its requester. Its
// other settings were meant for that call, not for one made from a callback.
func (k *keeper) callbackContext(ctx context.Context) context.Context {
	return settings{key: cmp.Or(k.key, settingsOf(ctx).key), requester: settingsOf(ctx).requester, askedBy: k.name}.in(ctx)
}

// put hands a question to whoever is to answer it. c is its call, if it has one.
func (k *keeper) put(ctx context.Context, q *question, c *call, reply func(mcp.Result, error)) {
	to := new(requester)
	if c != nil && c.requester != nil {
		to = c.requester
	}
	switch params := q.params.(type) {
	case *mcp.ListRootsParams:
		reply(&mcp.ListRootsResult{Roots: k.roots}, nil)
	case *mcp.ElicitParams:
		if to.pid != nil {
			k.tell(to.pid, &messages.Elicit{Context: ctx, Server: k.name, Request: c.request, Params: params,
				Reply: func(result *mcp.ElicitResult, err error) { reply(result, err) }})
		} else if !callBack(ctx, k, params, reply, to.Elicit, k.options.Fallback.Elicit) {
			reply(&mcp.ElicitResult{Action: "decline"}, nil)
		}
	case *mcp.CreateMessageWithToolsParams:
		if to.pid != nil {
			k.tell(to.pid, &messages.Sample{Context: ctx, Server: k.name, Request: c.request, Params: params,
				Reply: func(result *mcp.CreateMessageWithToolsResult, err error) { reply(result, err) }})
		} else {
			callBack(ctx, k, params, reply, to.Sample, k.options.Fallback.Sample)
		}
	}
}

// callBack runs the first of the host's functions that is set, and reports whether any was.
func callBack[P any, R mcp.Result](ctx context.Context, k *keeper, params P, reply func(mcp.Result, error), funcs ...func(context.Context, P) (R, error)) bool {
	for _, f := range funcs {
		if f != nil {
			k.spawn(func() { reply(guard.Call(func() (R, error) { return f(ctx, params) })) })
			return true
		}
	}
	return false
}

// feedPatience is how long a result waits for a slow Progress function to catch up.
const feedPatience = 5 * time.Second

// A feed takes a call's reports to its Progress and Log functions, on one goroutine.
type feed struct {
	reports chan mcp.Params
	ctx     context.Context // ends when the feed has, or must
	end     context.CancelFunc
}

// relayLog runs on the goroutine that reads a session's link. Like a question, a
// message goes to a requester only if all the calls that it could be about are theirs.
func (k *keeper) relayLog(origin messages.Origin, message *mcp.LoggingMessageParams, causes []*protocol.Call) {
	if len(causes) == 0 {
		k.emit(&messages.Logged{Origin: now(origin), Params: message})
		return
	}
	c := causes[0].Owner.(*call)
	if r := c.requester; r != nil && r.Log != nil && !slices.ContainsFunc(causes, func(other *protocol.Call) bool { return other.Owner.(*call).requester != r }) {
		k.post(&progressed{call: c, attempt: causes[0], report: message})
	}
}

func (r *requester) take(ctx context.Context, report mcp.Params) {
	switch p := report.(type) {
	case *mcp.ProgressNotificationParams:
		r.Progress(ctx, p)
	case *mcp.LoggingMessageParams:
		r.Log(ctx, p)
	}
}

func (k *keeper) progress(m *progressed) {
	c := m.call
	switch {
	case c.attempt != m.attempt:
		return
	case c.requester.pid != nil:
		k.tell(c.requester.pid, &messages.Progress{Request: c.request, Params: m.report.(*mcp.ProgressNotificationParams)})
		return
	case c.feed == nil:
		c.feed = k.startFeed(c)
	}
	if len(c.feed.reports) == cap(c.feed.reports) {
		select {
		case <-c.feed.reports: // the oldest makes way
		default:
		}
	}
	c.feed.reports <- m.report
}

func (k *keeper) startFeed(c *call) *feed {
	f := &feed{reports: make(chan mcp.Params, protocol.ProgressBurst)}
	f.ctx, f.end = context.WithCancel(k.callbackContext(c.ctx))
	origin := k.origin()
	k.spawn(func() {
		defer f.end()
		for report := range f.reports {
			if f.ctx.Err() != nil {
				return
			}
			if err := guard.Do(func() error { c.requester.take(f.ctx, report); return nil }); err != nil {
				k.reportPanicAt(now(origin), err)
				return
			}
		}
	})
	return f
}

// deliver hands over a call's outcome, after all of its progress.
func (k *keeper) deliver(c *call, o outcome) {
	k.release(c.sender)
	switch f := c.feed; {
	case f != nil:
		close(f.reports)
		k.spawn(func() {
			defer time.AfterFunc(feedPatience, f.end).Stop()
			select {
			case <-f.ctx.Done():
			case <-k.life.Done():
				defer time.AfterFunc(guard.Grace/2, f.end).Stop() // within what Close waits
				<-f.ctx.Done()
			}
			k.hand(c, o)
		})
	case o.listing != nil && c.reply == nil:
		k.spawn(func() { k.hand(c, o) }) // decoding it takes time
	default:
		k.hand(c, o)
	}
}

func (t *tree) hand(c *call, o outcome) {
	c.closeAccount(o)
	if c.reply != nil {
		c.reply <- o
	} else if c.from != nil {
		t.tell(c.from, &messages.Result{Request: c.request, Value: o.value(), Err: o.err})
	}
}
