package actors

import (
	"context"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/mail"
)

// An errand is the task of one call. It is also the message with which that ends.
type errand struct {
	mail.Finished
	leash
	session *session
	isPing  bool
	reuses  bool // its leash serves another call, unless it is pulled
}

// A leash is a call's context, and the means to end it.
type leash struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (s *session) call(m *mail.Call, isPing bool) {
	e := &errand{Finished: mail.Finished{From: s.from, Call: m.Call, Err: context.Cause(s.life)}, session: s, isPing: isPing}
	if e.Err != nil {
		s.tell(&e.Finished)
		return
	}
	switch e.reuses = m.Owner != nil && s.conn.Sealed(); {
	case !e.reuses:
		e.ctx, e.cancel = context.WithCancelCause(context.WithoutCancel(m.Values))
	case len(s.leashes) == 0:
		e.ctx, e.cancel = context.WithCancelCause(context.Background())
	default:
		e.leash, s.leashes = s.leashes[len(s.leashes)-1], s.leashes[:len(s.leashes)-1]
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
	if !e.reuses {
		defer e.cancel(nil)
	}
	if s := e.session; e.isPing {
		e.Err = s.conn.Ping(e.ctx, e.Call)
	} else if e.Result, e.Err = s.conn.Do(e.ctx, e.Call); e.Call.Owner != nil {
		s.judge(e.ctx, &e.Finished)
	}
	return nil
}

func (s *session) returned(e *errand) {
	s.tasks--
	if s.finished(&e.Finished); e.ctx.Err() == nil {
		s.leashes = append(s.leashes, e.leash)
	}
}
