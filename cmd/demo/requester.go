package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/cmd/demo/internal/check"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A requester is an actor of the host's. It sends requests to the servers'
// PIDs, answers their questions, and writes down what it gets without judging it.
type requester struct {
	name  string
	notes *notes
	// A requester with servers calls them by itself. Any requester takes orders.
	servers []*server
	random  *rand.Rand
	// prompts, if set, takes the questions for a person to answer.
	prompts chan<- *prompt

	open      map[string]*order // by id
	load      map[*server]int   // how many of them each server has
	prompt    *prompt           // the latest
	timer     *time.Timer
	resting   bool
	idle      chan<- struct{} // closed once it is resting and nothing is open
	testimony check.Testimony
}

// A prompt is a question on its way to the person.
type prompt struct {
	*messages.Elicit
	index int // in the testimony
}

// The messages that a requester gets from the demo.
type (
	tick struct{}
	// reply carries the person's answer to a prompt.
	reply struct {
		prompt       *prompt
		action, text string
	}
	// rest ends the requester's own calling, and any wait for the person.
	rest    struct{ idle chan<- struct{} }
	testify struct{ to chan<- check.Testimony }
)

func (r *requester) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *messages.Elicit:
		r.question(m)
	case *messages.Progress:
		r.progress(m)
	case *messages.Result:
		r.result(m)

	case *actor.Started:
		r.open, r.load = map[string]*order{}, map[*server]int{}
		r.work(ctx)
	case *tick:
		r.work(ctx)
	case *order:
		r.send(ctx, m)
	case *reply:
		r.answer(m)
	case *rest:
		r.rest(m)
	case *testify:
		m.to <- r.testimony
		r.testimony = check.Testimony{}
	}
	if r.idle != nil && len(r.open) == 0 {
		close(r.idle)
		r.idle = nil
	}
}

// work makes a round of calls, with at most two bursts open at each server.
func (r *requester) work(ctx actor.Context) {
	if r.resting || len(r.servers) == 0 {
		return
	}
	for _, s := range r.servers {
		burst := min(s.slots, 2)
		for range burst {
			if r.load[s] < 2*burst {
				r.send(ctx, everydayOrder(s, r.random))
			}
		}
	}
	root, self := ctx.ActorSystem().Root, ctx.Self()
	r.timer = time.AfterFunc(around(150*time.Millisecond, r.random), func() { root.Send(self, &tick{}) })
}

// idKey finds a call's id in its context, so that even a misdelivered message can be named.
type idKey struct{}

func idOf(request messages.Request) (id string) {
	switch m := request.(type) {
	case *messages.Call:
		id, _ = m.Context.Value(idKey{}).(string)
	case *messages.Ping:
		id, _ = m.Context.Value(idKey{}).(string)
	case *messages.Refresh:
		id, _ = m.Context.Value(idKey{}).(string)
	}
	return id
}

func (r *requester) send(ctx actor.Context, o *order) {
	if o.id == "" {
		o.id = fmt.Sprintf("%s/%d", r.name, len(r.testimony.Calls)+1)
	}
	deadline := time.Now().Add(o.patience)
	var callCtx context.Context
	callCtx, o.cancel = context.WithDeadline(context.WithValue(context.Background(), idKey{}, o.id), deadline)

	var request messages.Request
	switch {
	case o.tool != "":
		request = &messages.Call{Context: callCtx, Params: &mcp.CallToolParams{Name: o.tool, Arguments: chaos.Args(o.id, o.steps...)}}
	case o.list:
		request = &messages.Refresh{Context: callCtx}
	default:
		request = &messages.Ping{Context: callCtx}
	}
	r.open[o.id] = o
	r.load[o.server]++
	r.testimony.Calls = append(r.testimony.Calls, check.Call{
		ID: o.id, Requester: r.name, Server: o.server.name, Tool: o.tool, Deadline: deadline, Reports: o.reports,
	})
	ctx.Request(o.server.session.PID(), request)
}

func (r *requester) receipt(id string) check.Receipt {
	return check.Receipt{Call: id, Requester: r.name}
}

func (r *requester) question(m *messages.Elicit) {
	id, _, _ := strings.Cut(m.Params.Message, ":")
	p := &prompt{Elicit: m, index: len(r.testimony.Questions)}
	r.testimony.Questions = append(r.testimony.Questions, check.Question{Receipt: r.receipt(id)})
	switch {
	case r.prompts == nil:
		r.answer(&reply{p, "accept", r.name + " on " + id})
	case r.resting:
		r.answer(&reply{p, "cancel", ""})
	default:
		select {
		case r.prompts <- p:
			r.prompt = p
		default:
			r.answer(&reply{p, "cancel", ""})
		}
	}
}

func (r *requester) answer(m *reply) {
	result := &mcp.ElicitResult{Action: m.action}
	if m.action == "accept" && m.prompt.Params.URL == "" {
		result.Content = map[string]any{"answer": m.text}
		r.testimony.Questions[m.prompt.index].Answer = m.text
	}
	m.prompt.Reply(result, nil)
}

func (r *requester) progress(m *messages.Progress) {
	r.testimony.Reports = append(r.testimony.Reports, check.Report{Receipt: r.receipt(m.Params.Message), Attached: idOf(m.Request)})
}

func (r *requester) result(m *messages.Result) {
	got := check.Result{Receipt: r.receipt(idOf(m.Request)), At: time.Now(), Failed: m.Err != nil, Text: textOf(m.Value)}
	failure, hasVerdict := errors.AsType[*messages.CallError](m.Err)
	if hasVerdict {
		got.Delivery = failure.Delivery
	}
	r.testimony.Results = append(r.testimony.Results, got)

	o := r.open[got.Call]
	if o == nil {
		return
	}
	delete(r.open, o.id)
	r.load[o.server]--
	o.cancel()
	if got.Failed {
		o.server.failed.Add(1)
	} else {
		o.server.succeeded.Add(1)
	}
	switch {
	case o.announce && hasVerdict:
		r.notes.add(toneWarn, o.server.name, "call %s failed (%s): %v", o.id, failure.Delivery, failure.Err)
	case o.announce:
		r.notes.add(tonePlain, o.server.name, "call %s succeeded: %q", o.id, got.Text)
	}
	if o.done != nil {
		o.done <- got
	}
}

func textOf(value mcp.Result) string {
	if result, ok := value.(*mcp.CallToolResult); ok && len(result.Content) > 0 {
		if block, ok := result.Content[0].(*mcp.TextContent); ok {
			return block.Text
		}
	}
	return ""
}

func (r *requester) rest(m *rest) {
	r.resting, r.idle = true, m.idle
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.prompt != nil {
		r.answer(&reply{r.prompt, "cancel", ""}) // only a first reply counts
	}
}
