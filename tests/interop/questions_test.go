//go:build interop && unix

package interop

import (
	"context"
	"slices"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

var (
	// legacyForm is neither read-only nor idempotent.
	legacyForm = exchange{tool: "trigger-elicitation-request", want: "Name: Ada"}
	// modernForm asks for a name, then a colour, and carries the name in requestState.
	modernForm = exchange{tool: "test_input_required_result_multi_round", want: "Ada likes green"}
)

// A person accepts each question with the next of their answers.
type person struct {
	answers []object
	// think, if set, runs before each answer.
	think func(context.Context)
	asked []*mcp.ElicitParams
}

func (r *rig) askedOf(p *person) context.Context {
	return supervisor.WithRequester(r.ctx, supervisor.Requester{
		Elicit: func(ctx context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			if by := supervisor.AskedBy(ctx); by != r.Name() {
				r.t.Errorf("asked by %q, want %q", by, r.Name())
			}
			if len(p.asked) == len(p.answers) {
				r.t.Errorf("one question too many: %q", question.Message)
				return &mcp.ElicitResult{Action: "cancel"}, nil
			}
			answer := p.answers[len(p.asked)]
			p.asked = append(p.asked, question)
			if p.think != nil {
				p.think(ctx)
			}
			return &mcp.ElicitResult{Action: "accept", Content: answer}, nil
		},
	})
}

func TestFormQuestionIsAnswered(t *testing.T) {
	each(t, slices.Concat(everything, everythingOverHTTP), func(_ *testing.T, r *rig) {
		r.expect(r.askedOf(&person{answers: []object{{"name": "Ada"}}}), legacyForm)
	})
	each(t, append([]server{python}, pythonOverHTTP...), func(_ *testing.T, r *rig) {
		r.expect(r.askedOf(&person{answers: []object{{"name": "Ada"}}}), exchange{tool: "ask_name", want: "Name: Ada"})
	})
	each(t, append([]server{conformance}, conformanceOverHTTP...), func(_ *testing.T, r *rig) {
		r.expect(r.askedOf(&person{answers: []object{{"name": "Ada"}, {"color": "green"}}}), modernForm)
	})
}

func TestQuestionWithNoRequesterIsDeclined(t *testing.T) {
	each(t, everything, func(_ *testing.T, r *rig) {
		r.expect(r.ctx, exchange{tool: legacyForm.tool, want: "User declined"})
	})
}

// Nothing opens these URLs: they are only shown to the requester.
func TestURLQuestionIsAnswered(t *testing.T) {
	const url = "https://login.invalid/consent"
	each(t, everything, func(t *testing.T, r *rig) {
		// On its error path, the server first fails the call with -32042 and a URL of its own.
		for errorPath, questions := range map[bool]int{false: 1, true: 2} {
			p := &person{answers: make([]object, questions)}
			r.expect(r.askedOf(p), exchange{"trigger-url-elicitation", object{"url": url, "errorPath": errorPath}, "User completed"})
			notURL := func(q *mcp.ElicitParams) bool { return q.Mode != "url" || q.URL == "" }
			if len(p.asked) != questions || slices.ContainsFunc(p.asked, notURL) || p.asked[questions-1].URL != url {
				t.Errorf("errorPath %t: asked %+v, want %d URL questions ending with %s", errorPath, p.asked, questions, url)
			}
		}
	})
}
