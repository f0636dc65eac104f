package supervisor

import (
	"cmp"
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Requester is whoever a call is made for: the person, or the task, that its
// questions and progress belong to. Any field may be nil.
type Requester struct {
	// Elicit answers a question. Its context ends when the question is withdrawn,
	// and [AskedBy] says who asks. An accepted form is checked against the
	// requested schema, after its defaults are filled in. One that does not fit, or an error, fails the call.
	//
	// A URL is the server's text: show it, and open it only with the person's
	// consent. Accept once they have finished there, since the call then goes on.
	Elicit func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error)
	// Sample answers a request for a model's completion, from a server that has
	// opted in. It is routed, withdrawn and timed like a question.
	Sample func(context.Context, *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error)
	// Progress takes a call's reports one at a time, in order, before the call returns.
	Progress func(context.Context, *mcp.ProgressNotificationParams)
	// Log takes, in the same order, what the server logs during a call, unless that
	// could be about another requester's. Its Data is a json.RawMessage.
	Log func(context.Context, *mcp.LoggingMessageParams)
}

// settings is what a context says about the calls made with it.
type settings struct {
	requester *requester
	key       string
	replay    Replay
	timeout   time.Duration
	manual    bool
	askedBy   string
}

type settingsKey struct{}

func settingsOf(ctx context.Context) settings {
	s, _ := ctx.Value(settingsKey{}).(settings)
	return s
}

// or fills in what s leaves unset, and takes the key.
func (s settings) or(other settings) settings {
	return settings{
		key: other.key, requester: cmp.Or(s.requester, other.requester), replay: cmp.Or(s.replay, other.replay),
		timeout: cmp.Or(s.timeout, other.timeout), manual: s.manual || other.manual,
	}
}

func (s settings) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, settingsKey{}, s)
}

// WithRequester returns a context whose calls are made for r. Each use makes a
// distinct requester, so use it once for a person or a conversation, not once
// for a call: on some servers, the calls of different requesters cannot overlap.
func WithRequester(ctx context.Context, r Requester) context.Context {
	s := settingsOf(ctx)
	s.requester = &requester{Requester: r}
	return s.in(ctx)
}

// WithReplay returns a context whose calls follow r instead of the server's Policy.Replay.
func WithReplay(ctx context.Context, r Replay) context.Context {
	s := settingsOf(ctx)
	s.replay = r
	return s.in(ctx)
}

// WithCallTimeout returns a context whose calls have d instead of the server's Policy.CallTimeout.
func WithCallTimeout(ctx context.Context, d time.Duration) context.Context {
	s := settingsOf(ctx)
	s.timeout = max(d, 0)
	return s.in(ctx)
}

// WithManualInput returns a context whose calls return a modern server's
// input_required result as it is, instead of asking the requester. To go on, at
// any later time, repeat the call with its InputResponses and RequestState set.
// A legacy server's questions still go to the requester.
func WithManualInput(ctx context.Context) context.Context {
	s := settingsOf(ctx)
	s.manual = true
	return s.in(ctx)
}

// AskedBy returns, inside a [Requester]'s functions, the name of the server that they were called for.
func AskedBy(ctx context.Context) string { return settingsOf(ctx).askedBy }
