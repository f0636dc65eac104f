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
	// respond is send for the answer to a request. The code is that of its
	// error, or zero.
	respond(ctx context.Context, body io.Reader, code int) error
	close() error
}

// A session is the protocol's state for one client.
type session struct {
	inc *incarnation
	out outlet // for messages that belong to no open request
	era Era

	ctx    context.Context // of its requests
	cancel context.CancelFunc

	mu        sync.Mutex
	legacy    *capabilities              // the client's, once it has sent initialize
	open      map[string]*request        // by JSON-RPC id
	load      int                        // requests with a goroutine
	last      <-chan struct{}            // closed when the newest request has yielded
	listens   map[*request]chan struct{} // subscriptions/listen streams; closed once acknowledged
	questions map[string]func(message)   // unanswered inline questions, by JSON-RPC id
	watched   map[string]bool            // legacy subscriptions, by URI
	level     string                     // from logging/setLevel
	asked     int
}

// A request is a client's, from its arrival until its goroutine ends.
type request struct {
	id     json.RawMessage
	method string
	params params
	raw    json.RawMessage // the params as they came
	call   *call           // for tools/call
	modern bool
	first  bool // of its incarnation

	out    outlet
	ctx    context.Context // ends when the client cancels
	cancel context.CancelFunc
	yield  func() // lets the next request begin

	settled chan struct{} // closed when nothing more will be sent to out
	settle  func()
}

func newSession(inc *incarnation, out outlet, era Era) *session {
	s := &session{
		inc:       inc,
		out:       out,
		era:       era,
		open:      map[string]*request{},
		listens:   map[*request]chan struct{}{},
		questions: map[string]func(message){},
		watched:   map[string]bool{},
	}
	s.ctx, s.cancel = context.WithCancel(inc.ctx)
	inc.sessions.put(s, s)
	return s
}

// close ends a session before its incarnation, and cancels its requests.
func (s *session) close() {
	s.inc.sessions.take(s)
	s.cancel()
}

// receive takes one message and never waits. If that begins a request, it
// returns it, and whatever belongs to it is sent to out.
func (s *session) receive(data []byte, out outlet) *request {
	switch m, err := decode(data); {
	case err != nil:
		return s.begin(&request{id: nullID, out: out}, err)
	case m.Method == "":
		s.answered(m)
	case m.ID == nil:
		s.notified(m)
	default:
		return s.requested(m, out)
	}
	return nil
}

func (s *session) notified(m message) {
	var p params
	if m.Params != nil && json.Unmarshal(m.Params, &p) != nil {
		return
	}
	switch m.Method {
	case "notifications/initialized":
		s.inc.greet()
	case "notifications/roots/list_changed":
		s.inc.record(Entry{Kind: RootsChanged})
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

func (s *session) requested(m message, out outlet) *request {
	r := &request{id: m.ID, method: m.Method, raw: m.Params, out: out, first: !s.inc.requested.Swap(true)}
	var refusal error
	if m.Params != nil {
		if err := json.Unmarshal(m.Params, &r.params); err != nil {
			refusal = failure(codeInvalidParams, "invalid params: %v", err)
		}
	}
	r.params.nameCall(m)
	r.modern = r.params.Meta.Version != "" && r.method != "initialize" && s.era != Legacy

	entry := Entry{Kind: Request, Method: r.method, ID: r.params.Arguments.ID}
	if refusal == nil && r.method == "tools/call" {
		r.call, refusal = newCall(s, r)
	}
	if r.call != nil {
		entry.Detail = r.call.round
	}
	if !s.inc.record(entry) {
		return nil
	}
	return s.begin(r, refusal)
}

// begin gives a request its goroutine, which serves it or sends the refusal.
func (s *session) begin(r *request, refusal error) *request {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.load == maxOpenRequests {
		s.inc.fault("overloaded")
		return nil
	}
	previous, yielded := s.last, make(chan struct{})
	r.ctx, r.cancel = context.WithCancel(s.ctx)
	r.yield = sync.OnceFunc(func() { close(yielded) })
	r.settled = make(chan struct{})
	r.settle = sync.OnceFunc(func() { close(r.settled) })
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
			_ = s.respond(r.ctx, r.out, message{ID: r.id, Error: failed}.reader(), failed.Code)
		}
	})
	return r
}

func (s *session) end(r *request) {
	r.yield()
	r.settle()
	r.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.load--
	delete(s.listens, r)
	if s.open[string(r.id)] == r {
		delete(s.open, string(r.id))
	}
}

func (s *session) send(ctx context.Context, out outlet, data []byte) error {
	if err := s.inc.awake(ctx); err != nil {
		return err
	}
	return out.send(ctx, bytes.NewReader(data))
}

func (s *session) respond(ctx context.Context, out outlet, body io.Reader, code int) error {
	if err := s.inc.awake(ctx); err != nil {
		return err
	}
	return out.respond(ctx, body, code)
}

func (s *session) reply(r *request, result object) error {
	return s.respond(r.ctx, r.out, r.response(result).reader(), 0)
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
