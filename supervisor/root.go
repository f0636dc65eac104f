package supervisor

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/mailbox"
	"github.com/mcpvisor/mcpvisor/messages"
)

// The root spawns and supervises keepers, and stops after the last of them.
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
	case *addServer:
		m.added <- r.add(ctx, m.keeper)
	case *shutDown:
		m.refusing <- struct{}{}
		if !r.closing {
			r.closing = true
			r.stopIfEmpty(ctx)
		}
	case *actor.Terminated:
		r.forget(m.Who)
		r.stopIfEmpty(ctx)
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
	// Every incarnation is the same keeper, so that its record of open calls outlives a panic.
	k.handle.pid = ctx.SpawnPrefix(actor.PropsFromProducer(func() actor.Actor { return k },
		actor.WithMailbox(mailbox.Producer(k.lateMail, func(crash *messages.PanicError) { k.crash = crash })),
	), "keeper")
	r.keepers[k.handle.pid.Id] = k.handle
	r.sessions.Store(k.name, k.handle)
	return nil
}

func (r *root) forget(pid *actor.PID) {
	if session, ok := r.keepers[pid.Id]; ok {
		delete(r.keepers, pid.Id)
		r.sessions.CompareAndDelete(session.Name(), session)
	}
}

func (r *root) stopIfEmpty(ctx actor.Context) {
	if r.closing && len(r.keepers) == 0 {
		ctx.Stop(ctx.Self())
	}
}

// HandleFailure implements [actor.SupervisorStrategy]: a keeper that panics is
// restarted at the same address. Its backoff paces the sessions that follow.
func (r *root) HandleFailure(_ *actor.ActorSystem, s actor.Supervisor, keeper *actor.PID, _ *actor.RestartStatistics, _, _ any) {
	s.RestartChildren(keeper)
}
