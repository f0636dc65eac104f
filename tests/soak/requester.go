//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

const requesterCount = 200

// A requester makes one call at a time. One in five answers questions, and half
// of those are actors, which unlike a function can be given a second result.
type requester struct {
	number  uint16
	answers bool
	dice    *rand.Rand
	found   *findings
	ctx     context.Context

	system *actor.ActorSystem
	pid    *actor.PID // nil unless it is an actor
}

// A plan is a call yet to be made.
type plan struct {
	server  *server
	tool    string
	steps   []string
	timeout time.Duration
}

// A call is a plan under way.
type call struct {
	plan
	outcome  outcome
	deadline time.Time
	ended    atomic.Bool
	done     chan bool // takes whether it succeeded
}

type callKey struct{}

func callOf(request messages.Request) *call {
	return request.(*messages.Call).Context.Value(callKey{}).(*call)
}

func quietActorSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
}

func newRequesters(system *actor.ActorSystem, seed uint64, found *findings) (all []*requester) {
	for i := range uint16(requesterCount) {
		r := &requester{number: i, answers: i%5 == 4, dice: rand.New(rand.NewPCG(seed, uint64(i))), found: found, ctx: context.Background(), system: system}
		hooks := supervisor.Requester{Progress: func(_ context.Context, p *mcp.ProgressNotificationParams) { r.claim("progress", p.Message) }}
		if r.answers {
			hooks.Elicit = func(_ context.Context, q *mcp.ElicitParams) (*mcp.ElicitResult, error) { return r.answer(q), nil }
		}
		if i%10 == 9 {
			r.pid = system.Root.Spawn(actor.PropsFromFunc(r.receive))
		} else {
			r.ctx = supervisor.WithRequester(r.ctx, hooks)
		}
		all = append(all, r)
	}
	return all
}

func (r *requester) stop() {
	if r.pid != nil {
		r.system.Root.Stop(r.pid)
	}
}

func (r *requester) plan(s *server) plan {
	tools := [...]string{chaos.Act, chaos.Act, chaos.Read, chaos.Put}
	p := plan{server: s, tool: tools[r.dice.IntN(len(tools))], timeout: time.Second}
	switch roll := r.dice.IntN(100); {
	case roll < 4:
		p.steps = []string{"run", "sleep 20ms"}
	case roll < 6:
		p.steps = []string{"sleep 20ms", "run"}
	case roll < 9:
		p.steps = []string{"progress 2"}
	case roll < 10 && !p.server.healthy:
		p.steps = []string{"error 7"}
	case roll < 11, roll < 25 && r.answers:
		p.steps = []string{"ask"}
	case roll < 35 && r.answers:
		p.steps = []string{"run", "ask 2"}
	}
	switch roll := r.dice.IntN(1000); {
	case p.server.healthy:
		p.timeout = patience
	case roll < 5: // ends at any point of a call's life
		p.timeout = time.Duration(r.dice.Int64N(int64(10 * time.Millisecond)))
	case roll < 100: // outlasts the policy's own timeout
		p.timeout = 3 * time.Second
	}
	return p
}

// call makes a call, and reports whether it succeeded. It gives up on one that
// never ends, which then has no outcome.
func (r *requester) call(p plan) bool {
	c := &call{plan: p, deadline: time.Now().Add(p.timeout), done: make(chan bool, 1)}
	c.outcome = outcome{Number: p.server.issued.Add(1) - 1, Requester: r.number, Repeatable: p.tool != chaos.Act}
	ctx, cancel := context.WithDeadline(context.WithValue(r.ctx, callKey{}, c), c.deadline)
	defer cancel()
	p.server.open.Add(1)
	defer p.server.open.Add(-1)
	params := &mcp.CallToolParams{Name: p.tool, Arguments: chaos.Args(c.outcome.id(), p.steps...)}
	if r.pid != nil {
		r.system.Root.Send(r.pid, &messages.Call{Context: ctx, Params: params})
	} else {
		go func() {
			result, err := p.server.session.CallTool(ctx, params)
			r.end(c, result, err)
		}()
	}
	select {
	case succeeded := <-c.done:
		return succeeded
	case <-time.After(p.timeout + patience):
		return false
	}
}

func (r *requester) receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *messages.Call:
		ctx.Request(callOf(m).server.session.PID(), m)
	case *messages.Elicit:
		m.Reply(r.answer(m.Params), nil)
	case *messages.Progress:
		if c := callOf(m.Request); c.ended.Load() || m.Params.Message != c.outcome.id() {
			r.found.add(misrouted, "%s: call %s got progress of %s, or got it after its result", c.server.name, c.outcome.id(), m.Params.Message)
		}
	case *messages.Result:
		result, _ := m.Value.(*mcp.CallToolResult)
		r.end(callOf(m.Request), result, m.Err)
	}
}

// answer signs its answer, for the ledger to show who gave it.
func (r *requester) answer(q *mcp.ElicitParams) *mcp.ElicitResult {
	r.claim("a question", q.Message)
	return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": signature(r.number)}}
}

// claim checks a text that begins with the id of the call that caused it.
func (r *requester) claim(what, text string) {
	if !strings.HasPrefix(text, signature(r.number)+"-") {
		r.found.add(misrouted, "requester %s got %s of another's: %q", signature(r.number), what, text)
	}
}

// end records every result that a call is given, even a second one.
func (r *requester) end(c *call, result *mcp.CallToolResult, err error) {
	o := c.outcome
	o.Late, o.Ending = time.Since(c.deadline), endingOf(o.id(), result, err)
	if o.Ending == garbled || err != nil && c.server.healthy {
		fmt.Printf("%s: call %s ended with %+v, %v\n", c.server.name, o.id(), result, err)
	}
	c.server.outcomes.add(o)
	if !c.ended.Swap(true) {
		c.done <- o.Ending == succeeded
	}
}

func endingOf(id string, result *mcp.CallToolResult, err error) ending {
	if failed, ok := errors.AsType[*messages.CallError](err); ok {
		switch failed.Delivery {
		case messages.NotSent:
			return notSent
		case messages.Unknown:
			return unknown
		case messages.Answered:
			return answered
		}
	}
	if err == nil && result != nil && len(result.Content) == 1 {
		if block, ok := result.Content[0].(*mcp.TextContent); ok && strings.HasPrefix(block.Text+"\n", "done "+id+"\n") {
			return succeeded
		}
	}
	return garbled
}
