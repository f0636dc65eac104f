package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A question waits for a modern client to come back with its answer.
type question struct {
	ctx    context.Context // ends when it is withdrawn
	params mcp.InputRequest
	answer chan mcp.InputResponse
}

// recentURLAsks is how many of a client's URL questions it can be told the completion of.
const recentURLAsks = 64

var errCannotSample = errors.New("the client does not offer sampling")

func elicit(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	x := callIn(ctx)
	has, isURL := x.first.has.Elicitation, params.Mode == "url"
	if has == nil || isURL && has.URL == nil || !isURL && has.Form == nil && has.URL != nil {
		return &mcp.ElicitResult{Action: "decline"}, nil
	}
	if c := x.client; isURL {
		if params = new(*params); x.first.modern {
			params.ElicitationID = "" // which only the legacy era has, and requires
		} else {
			params.ElicitationID = cmp.Or(params.ElicitationID, rand.Text())
			c.g.mu.Lock()
			c.urlAsks = append(c.urlAsks[max(0, len(c.urlAsks)-recentURLAsks+1):], params.ElicitationID)
			c.g.mu.Unlock()
		}
	}
	return ask[*mcp.ElicitResult](ctx, x, "elicitation/create", params)
}

func sample(ctx context.Context, params *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error) {
	x := callIn(ctx)
	if x.first.has.Sampling == nil {
		return nil, errCannotSample
	}
	return ask[*mcp.CreateMessageWithToolsResult](ctx, x, "sampling/createMessage", params)
}

// ask puts a question to the client, as its era does.
func ask[R mcp.Result](ctx context.Context, x *call, method string, params interface {
	mcp.Params
	mcp.InputRequest
}) (answer R, err error) {
	var got any
	if x.questions == nil {
		// A client that has died must not hold a shared server for as long as a person may think.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(x.first.stream, cancel)()
		// ctx has the values of the client's request, so this goes on that request's stream.
		got, err = x.client.send(ctx, method, &mcp.ServerRequest[mcp.Params]{Session: x.first.session, Params: params})
	} else {
		got, err = x.await(&question{ctx, params, make(chan mcp.InputResponse, 1)})
	}
	answer, ok := got.(R)
	if err != nil || !ok {
		return answer, errUnanswered
	}
	return answer, nil
}

func (x *call) await(q *question) (mcp.InputResponse, error) {
	for offer := x.questions; ; {
		select {
		case offer <- q:
			offer = nil
		case answer := <-q.answer:
			return answer, nil
		case <-x.done: // the question is another call's too, but has nobody to take it there
			return &mcp.ElicitResult{Action: "cancel"}, nil
		case <-q.ctx.Done():
			return nil, q.ctx.Err()
		}
	}
}

// answer passes on what a client has come back with. What it left out is asked again.
func (x *call) answer(answers mcp.InputResponseMap) {
	for key, q := range x.open {
		if answer := answers[key]; answer != nil {
			q.answer <- answer
			delete(x.open, key)
		}
	}
}

// attend stays with a call until it ends, or has questions for the client.
func (x *call) attend(l *leg) (mcp.Result, error) {
	maps.DeleteFunc(x.open, func(_ string, q *question) bool { return q.ctx.Err() != nil })
	if len(x.open) == 0 {
		select {
		case <-x.done:
			return x.reply(x.result, x.err)
		case <-l.ctx.Done():
			x.cancel()
			<-x.done
			return x.reply(x.result, x.err)
		case q := <-x.questions:
			x.count++
			x.open["q"+strconv.Itoa(x.count)] = q
		}
	}
	x.reportTo(nil)
	questions := mcp.InputRequestMap{}
	for key, q := range x.open {
		questions[key] = q.params
	}
	return x.inputRequired(questions, state{call: x})
}
