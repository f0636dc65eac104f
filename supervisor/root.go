package supervisor

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/mailbox"
)

// The root spawns and supervises the usher and the servers' keepers, and stops after the last of them.
type root struct {
	*tree
	keepers map[string]*Session // by the id of the keeper's PID
	closing bool
	done    chan struct{}
}

type (
	addServer struct {
		mail.Quiet
		keeper *keeper
		added  chan<- error
	}
	shutDown struct {
		mail.Quiet
		refusing chan<- struct{}
	}
)

func (r *root) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		u := newUsher(r.tree)
		r.usher = ctx.SpawnPrefix(actor.PropsFromProducer(func() actor.Actor { return u }, actor.WithMailbox(mailbox.Producer(nil, u.crashed))), "usher")
	case *addServer:
		m.added <- r.add(ctx, m.keeper)
	case *shutDown:
		m.refusing <- struct{}{}
		if !r.closing {
			r.closing = true
			r.stopIfEmpty(ctx)
		}
	case *actor.Terminated:
		if r.forget(m.Who) {
			r.stopIfEmpty(ctx)
		}
	case *actor.Stopped:
		close(r.done)
	}
}

func (r *root) add(ctx actor.Context, k *keeper) error {
	if r.closing {
		return errSupervisorClosed
	}
	if other, ok := r.sessions.Load(k.name); ok && !other.(*Session).closed() {
		return errors.New("Name is taken by another server")
	}
	r.keepers[k.spawnUnder(ctx).Id] = k.handle
	r.sessions.Store(k.name, k.handle)
	return nil
}

func (r *root) forget(pid *actor.PID) (wasKeeper bool) {
	session, ok := r.keepers[pid.Id]
	if ok {
		delete(r.keepers, pid.Id)
		r.sessions.CompareAndDelete(session.Name(), session)
	}
	return ok
}

func (r *root) stopIfEmpty(ctx actor.Context) {
	if r.closing && len(r.keepers) == 0 {
		ctx.Stop(ctx.Self())
	}
}

// HandleFailure implements [actor.SupervisorStrategy]: a keeper that panics is
// restarted at the same address. Its backoff paces the sessions that follow.
// The usher goes on with its next message, since a restart would end every key's session.
func (r *root) HandleFailure(_ *actor.ActorSystem, s actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, _, _ any) {
	if child.Equal(r.usher) {
		s.ResumeChildren(child)
	} else {
		s.RestartChildren(child)
	}
}
