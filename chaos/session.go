package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
)

const maxOpenRequests = 1 << 16

// An outlet carries messages to the client. It is all that a session knows of
// its transport.
type outlet interface {
	// send frames and writes one message, which need not be valid or finite.
	// Once it has begun it ignores ctx.
	send(ctx context.Context, body io.Reader) error
	close() error
}

// A session is the protocol's state for one client.
type session struct {
	inc *incarnation
	out outlet // for messages that belong to no open request

	mu        sync.Mutex
	legacy    *capabilities           // the client's, once it has sent initialize
	open      map[string]*request     // by JSON-RPC id
	load      int                     // requests with a goroutine
	last      <-chan struct{}         // closed when the newest request has yielded
	listens   map[*request]bool       // acknowledged subscriptions/listen streams
	questions map[string]func(answer) // unanswered inline questions, by JSON-RPC id
	asked     int
}

// A request is a client's, from its arrival until its goroutine ends.
type request struct {
	id     json.RawMessage
	method string
	params params
	call   *call // for tools/call
	modern bool
	first  bool // of its incarnation

	out    outlet
	ctx    context.Context // ends when the client cancels
	cancel context.CancelFunc
	yield  func() // lets the next request begin
}

func newSession(inc *incarnation, out outlet) *session {
	return &session{
		inc:       inc,
		out:       out,
		open:      map[string]*request{},
		listens:   map[*request]bool{},
		questions: map[string]func(answer){},
	}
}

// receive takes one message and never waits. Whatever belongs to it is sent to out.
func (s *session) receive(data []byte, out outlet) {
	var m message
	switch err := json.Unmarshal(data, &m); {
	case err != nil && !json.Valid(data):
		s.begin(&request{id: nullID, out: out}, failure(codeParse, "not JSON: %v", err))
	case err != nil || m.JSONRPC != "2.0" || m.Method == "" && m.Result == nil && m.Error == nil:
		s.begin(&request{id: nullID, out: out}, failure(codeInvalidRequest, "not a JSON-RPC 2.0 message"))
	case m.Method == "":
		s.answered(m)
	case m.ID == nil:
		s.notified(m)
	default:
		s.requested(m, out)
	}
}

func (s *session) notified(m message) {
	var p params
	if m.Params != nil && json.Unmarshal(m.Params, &p) != nil {
		return
	}
	switch m.Method {
	case "notifications/initialized":
		s.inc.greet()
	case "notifications/cancelled":
		s.mu.Lock()
		r := s.open[string(p.RequestID)]
		s.mu.Unlock()
		entry := Entry{Kind: Cancel, Detail: p.Reason}
		if r != nil {
			entry.Method, entry.ID = r.method, r.params.Arguments.ID
			r.cancel()
		}
		s.inc.record(entry)
	}
}

func (s *session) requested(m message, out outlet) {
	r := &request{id: m.ID, method: m.Method, out: out, first: !s.inc.requested.Swap(true)}
	var refusal error
	if m.Params != nil {
		if err := json.Unmarshal(m.Params, &r.params); err != nil {
			refusal = failure(codeInvalidParams, "invalid params: %v", err)
		}
	}
	r.modern = r.params.Meta.Version != "" && r.method != "initialize" && s.inc.born.Script.Era != Legacy

	entry := Entry{Kind: Request, Method: r.method, ID: r.params.Arguments.ID}
	if refusal == nil && r.method == "tools/call" {
		r.call, refusal = newCall(s, r)
	}
	if r.call != nil {
		entry.Detail = r.call.round
	}
	if s.inc.record(entry) {
		s.begin(r, refusal)
	}
}

// begin gives a request its goroutine, which serves it or sends the refusal.
func (s *session) begin(r *request, refusal error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.load == maxOpenRequests {
		s.inc.fault("overloaded")
		return
	}
	previous, yielded := s.last, make(chan struct{})
	r.ctx, r.cancel = context.WithCancel(s.inc.ctx)
	r.yield = sync.OnceFunc(func() { close(yielded) })
	s.open[string(r.id)], s.last = r, yielded
	s.load++

	s.inc.tasks.Go(func() {
		defer s.end(r)
		if previous != nil {
			<-previous
		}
		err := refusal
		if err == nil {
			err = s.serve(r)
		}
		// Any other error means that the client has cancelled or gone.
		if failed, ok := errors.AsType[*rpcError](err); ok {
			_ = s.send(r.ctx, r.out, message{ID: r.id, Error: failed}.bytes())
		}
	})
}

func (s *session) end(r *request) {
	r.yield()
	r.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.load--
	delete(s.listens, r)
	if s.open[string(r.id)] == r {
		delete(s.open, string(r.id))
	}
}

func (s *session) stream(ctx context.Context, out outlet, body io.Reader) error {
	if err := s.inc.awake(ctx); err != nil {
		return err
	}
	return out.send(ctx, body)
}

func (s *session) send(ctx context.Context, out outlet, data []byte) error {
	return s.stream(ctx, out, bytes.NewReader(data))
}

func (s *session) reply(r *request, result object) error {
	return s.send(r.ctx, r.out, r.response(result).bytes())
}

// response completes a result with what the request's era demands.
func (r *request) response(result object) message {
	if r.modern {
		if result["resultType"] == nil {
			result["resultType"] = "complete"
		}
		meta, ok := result["_meta"].(object)
		if !ok {
			meta = object{}
		}
		meta["io.modelcontextprotocol/serverInfo"] = serverInfo
		result["_meta"] = meta
	}
	return message{ID: r.id, Result: encode(result)}
}

// ignore leaves a request open and unanswered.
func (r *request) ignore() error {
	r.yield()
	<-r.ctx.Done()
	return r.ctx.Err()
}
