package actors

import (
	"context"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/mail"
)

// An errand is the task of one call. It is also that call's context, and the
// message with which the task ends.
type errand struct {
	mail.Quiet
	leash
	done    mail.Finished
	values  context.Context // the caller's
	session *session
	isPing  bool
}

// A leash is the means to end a call. One that has not been used serves the next call too.
type leash struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (e *errand) Value(key any) any {
	if value := e.leash.Value(key); value != nil {
		return value
	}
	return e.values.Value(key)
}

func (s *session) call(m *mail.Call, isPing bool) {
	if err := context.Cause(s.life); err != nil {
		s.tell(&mail.Finished{From: s.from, Call: m.Call, Err: err})
		return
	}
	e := &errand{done: mail.Finished{From: s.from, Call: m.Call}, values: m.Values, session: s, isPing: isPing}
	if n := len(s.leashes); n > 0 {
		e.leash, s.leashes = s.leashes[n-1], s.leashes[:n-1]
	} else {
		e.Context, e.cancel = context.WithCancelCause(context.Background())
	}
	s.calls[m.Call] = e.cancel
	s.tasks++
	s.spec.Workers.Go(e.run)
}

func (e *errand) run() {
	s := e.session
	if err := guard.Do(e.do); err != nil {
		s.post(&taskDone{outcome: &mail.Lost{From: s.from, Err: err}})
		return
	}
	s.post(e)
}

func (e *errand) do() error {
	if s, done := e.session, &e.done; e.isPing {
		done.Err = s.conn.Ping(e, done.Call)
	} else if done.Result, done.Err = s.conn.Do(e, done.Call); done.Call.Owner != nil {
		s.judge(e, done)
	}
	return nil
}

// maxLeashes bounds what an idle session keeps of a burst.
const maxLeashes = 64

func (s *session) returned(e *errand) {
	s.tasks--
	// The host's middleware may wait for a call's context to end, or keep it.
	if e.Err() == nil && len(s.leashes) < maxLeashes && len(s.spec.Config.Sending) == 0 {
		s.leashes = append(s.leashes, e.leash)
	} else {
		e.cancel(nil)
	}
	s.finished(&e.done)
}
