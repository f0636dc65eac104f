package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A leg is one request of a client's. A modern client's call has one for each round of questions.
type leg struct {
	ctx     context.Context
	stream  context.Context // ends when nothing more can reach the client by it
	session *mcp.ServerSession
	modern  bool
	has     *mcp.ClientCapabilities
	level   mcp.LoggingLevel
	token   any // for progress
}

func newLeg[P mcp.Params](ctx context.Context, c *client, req *mcp.ServerRequest[P]) *leg {
	meta := req.Params.GetMeta()
	l := &leg{
		ctx: ctx, stream: c.streamOf(ctx, req.Extra), session: req.Session, modern: req.ProtocolVersion() >= wire.FirstModern && c.isModern(),
		has: cmp.Or(req.ClientCapabilities(), &mcp.ClientCapabilities{}), token: meta["progressToken"],
	}
	if level, _ := meta[mcp.MetaKeyLogLevel].(string); l.modern {
		l.level = mcp.LoggingLevel(level)
	} else if set := c.level.Load(); set != nil {
		l.level = *set
	}
	return l
}

func (l *leg) canBeAsked() bool { return l.has.Elicitation != nil || l.has.Sampling != nil }

// A call is one call to a server, made for a client.
type call struct {
	client *client
	asked  mcp.Params // as the client gave them
	first  *leg

	reporting sync.Mutex   // held while a report is written, so that none follows its leg's reply
	leg       *leg         // nil between two
	kept      []mcp.Params // the reports that came between two

	// These are set if the call can outlast a leg.
	cancel    func()
	questions chan *question
	open      map[string]*question
	count     int
	done      chan struct{} // closed once result and err are set
	result    mcp.Result
	err       error
}

type callKey struct{}

// call serves a request for a tool, a prompt, a resource or a completion.
func (c *client) call(l *leg, params mcp.Params) (mcp.Result, error) {
	if l.level != "" {
		if err := checkLevel(l.level); err != nil {
			return nil, err
		}
	}
	answers, token := protocol.AnswersIn(params)
	x := &call{client: c, asked: params, first: l}
	var resumed state
	switch t := c.tenant; {
	case token != "":
		var err error
		if resumed, err = c.states.take(token, params); err != nil {
			return nil, err
		}
		defer c.forgetState()
	case c.g.beginCall():
		defer c.g.endCall()
		// The count of HTTP requests misses a batch's calls, and those whose POST was dropped.
		defer t.calls.Add(-1)
		if t.calls.Add(1) > maxRequests && t.name != "" {
			return x.reply(nil, &messages.CallError{Delivery: messages.NotSent, Err: errCrowded})
		}
	default:
		return x.reply(nil, &messages.CallError{Delivery: messages.NotSent, Err: errClosing})
	}
	if resumed.call != nil {
		resumed.call.reportTo(l)
		resumed.call.answer(answers)
		return resumed.call.attend(l)
	}

	x.leg = l
	if !l.modern {
		answers = nil
	}
	params = protocol.Continue(params, answers, resumed.servers)
	if !l.modern || !l.canBeAsked() {
		return x.reply(x.make(l.ctx, params))
	}
	// A legacy server waits for its answer, and this client comes back with it in another request.
	ctx, cancel := c.within(context.WithoutCancel(l.ctx))
	x.cancel, x.questions, x.open, x.done = cancel, make(chan *question), map[string]*question{}, make(chan struct{})
	go func() { // A leg or a state answers for it throughout, and it ends with its client.
		defer close(x.done)
		defer cancel()
		x.result, x.err = guard.Call(func() (mcp.Result, error) { return x.make(ctx, params) })
	}()
	return x.attend(l)
}

// make makes the call.
func (x *call) make(ctx context.Context, params mcp.Params) (mcp.Result, error) {
	c, l := x.client, x.first
	v, params, err := c.find(ctx, params)
	if err != nil {
		return nil, err
	}
	c.g.prepare(ctx, v, l.level)
	if answers, state := protocol.AnswersIn(params); len(answers) > 0 && state == "" {
		if hello := v.server.InitializeResult(); hello != nil && hello.ProtocolVersion < wire.FirstModern {
			params = protocol.Continue(params, nil, "") // they answer nothing that this server has asked
		}
	}

	requester := c.mute
	if c.anybody() {
		requester = newRequester(l.canBeAsked())
	} else if l.canBeAsked() {
		requester = c.asked
	}
	ctx = context.WithValue(graft{ctx, requester}, callKey{}, x)
	ctx, done := c.g.use(ctx, v)
	defer done()
	ctx = protocol.WithRelay(ctx, &protocol.Relay{Capabilities: l.has, Rounds: l.modern, Roots: c.g.options.Server != ""})
	meta := passable(params.GetMeta())
	if params.SetMeta(meta); meta["traceparent"] != nil {
		parent, _ := meta["traceparent"].(string)
		state, _ := meta["tracestate"].(string)
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent, "tracestate": state})
	}
	result, err := v.send(ctx, params)
	if _, completes := params.(*mcp.CompleteParams); completes && c.g.options.Server == "" && errors.Is(err, messages.ErrUnsupported) {
		return &mcp.CompleteResult{}, nil // the gateway has offered completions for all
	} else if err != nil {
		return nil, err
	}
	x.relink(v, params, result)
	return result, nil
}

func (v *view) send(ctx context.Context, params mcp.Params) (mcp.Result, error) {
	switch p := params.(type) {
	case *mcp.CallToolParams:
		return v.server.CallTool(ctx, p)
	case *mcp.GetPromptParams:
		return v.server.GetPrompt(ctx, p)
	case *mcp.CompleteParams:
		return v.server.Complete(ctx, p)
	}
	return v.server.ReadResource(ctx, params.(*mcp.ReadResourceParams))
}

// passable returns what of a _meta is about the call, and not about one hop of it.
func passable(meta map[string]any) map[string]any {
	meta = maps.Clone(meta)
	maps.DeleteFunc(meta, func(key string, _ any) bool {
		return key == "progressToken" || strings.HasPrefix(key, "io.modelcontextprotocol/")
	})
	return meta
}

// A graft is a context that has another's values before its own. It lets the calls
// of one client have one requester, though each comes with a context from the SDK.
type graft struct {
	context.Context
	first context.Context
}

func (g graft) Value(key any) any {
	if value := g.first.Value(key); value != nil {
		return value
	}
	return g.Context.Value(key)
}

// reply turns a call's outcome into what its client gets.
func (x *call) reply(result mcp.Result, err error) (mcp.Result, error) {
	if failed, ok := errors.AsType[*messages.CallError](err); ok && failed.Delivery == messages.NotSent && protocol.Continues(x.asked) {
		err = &messages.CallError{Delivery: messages.Unknown, Err: failed.Err} // an earlier round was sent
	}
	if err != nil {
		if _, isTool := x.asked.(*mcp.CallToolParams); isTool {
			return x.client.toolFailure(err)
		}
		return nil, x.client.refusal(err)
	}
	result.SetMeta(passable(result.GetMeta()))
	if round, ok := protocol.RoundOf(result); ok {
		return x.inputRequired(round.Questions, state{servers: round.State})
	}
	fit(result, x.client.version())
	return result, nil
}

// inputRequired returns the result that asks a modern client, with a requestState that stands for s.
func (x *call) inputRequired(questions mcp.InputRequestMap, s state) (mcp.Result, error) {
	var token string
	if s != (state{}) {
		var err error
		if token, err = x.client.keep(s, x.asked); err != nil {
			return x.reply(nil, &messages.CallError{Delivery: messages.Unknown, Err: err})
		}
	}
	switch x.asked.(type) {
	case *mcp.CallToolParams:
		return &mcp.CallToolResult{Content: []mcp.Content{}, InputRequests: questions, RequestState: token}, nil
	case *mcp.GetPromptParams:
		return &mcp.GetPromptResult{InputRequests: questions, RequestState: token}, nil
	}
	return &mcp.ReadResourceResult{Cacheable: private, InputRequests: questions, RequestState: token}, nil
}

// newRequester returns a context that holds nothing but a requester. Its functions find their call in their own.
func newRequester(canBeAsked bool) context.Context {
	r := supervisor.Requester{Progress: progress, Log: log}
	if canBeAsked {
		r.Elicit, r.Sample = elicit, sample
	}
	return supervisor.WithRequester(context.Background(), r)
}

func callIn(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }
