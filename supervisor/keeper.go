package supervisor

import (
	"container/list"
	"context"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/mailbox"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/secret"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A keeper is the actor that stands for one server, or for one key of it. Its methods are filed by subject:
//
//	keeper_calls.go      admitting, timing and settling calls
//	keeper_attempts.go   sending them, and judging what comes back
//	keeper_questions.go  routing questions and their answers
//	keeper_lists.go      keeping the listings
//	keeper_tools.go      deciding which tools are offered
//	keeper_standing.go   remembering subscriptions and the log level
//	keeper_sessions.go   starting and replacing sessions
//	keeper_standby.go    keeping a second one ready
//	keeper_setup.go      taking on a description of the server
//	keeper_upkeep.go     ending sessions that are idle, old or large
//	keeper_keys.go       dealing with the usher
//	keeper_telemetry.go  counting and tracing
//	keeper_stop.go       draining, closing and crashing
type keeper struct {
	// These never change, so other goroutines may use them.
	*tree
	name, key string
	secrets   *secret.Set
	handle    *Session
	begun     chan struct{}   // closed once the actor has started
	life      context.Context // ends when the keeper has stopped
	endLife   context.CancelFunc

	*setup
	next    *reconfigure // the setup to take over once the session has drained
	adopted chan<- bool  // to be told, once nothing is left of the last setup's sessions

	self  *actor.PID
	actor actor.Context // of the message in hand

	service    wire.Service // what a remote server's transport holds, until it is released
	releasing  bool
	health     *health.Machine
	alarm      *time.Timer // for the machine's next tick
	alarmAt    time.Time
	state      messages.State
	session    *session            // the one in service; nil between sessions
	generation uint64              // of that, or of the last
	sessions   map[uint64]*session // all that have not ended: with a standby there are more
	standby    standby
	era        protocol.Era
	hello      *mcp.InitializeResult // of the last session that connected
	lastErr    error
	lastCut    time.Time // when a cut reply was last counted as a failure

	calls    map[*call]struct{} // every call that is yet to be settled
	arrivals uint64
	line     line
	parked   list.List                // calls that wait for a session, outside the line
	resting  list.List                // calls that wait to be sent again after a passing fault
	readers  list.List                // calls that wait for a listing
	attempts map[*protocol.Call]*call // those that the session has, abandoned ones too
	asides   int                      // in flight
	inner    int                      // of the calls, those that a wrapper made

	questions map[*question]struct{}
	lists     map[messages.List]*listState
	senders   map[address]*sender
	rules     toolRules
	standing  standing
	cachedAt  time.Time
	upkeep    upkeep
	keys      serverKeys
	seat      seat

	drain       *drain
	closers     []closer
	crash       *messages.PanicError // from its own panic until it has recovered
	stopped     bool                 // it takes no more calls
	finishedAll bool                 // its actor has ended
	leftOver    error                // what the last session could not stop
}

func newKeeper(first *setup, generations *atomic.Uint64, tally *sharedTally) *keeper {
	name, secrets := first.described.Name, first.config.Secrets
	k := &keeper{
		tree: first.tree, name: name, key: first.config.Key, secrets: secrets, begun: make(chan struct{}), setup: first,
		handle:    &Session{name: name, root: first.system.Root, secrets: secrets, fingerprint: first.fingerprint, generations: generations, tally: tally, done: make(chan struct{})},
		sessions:  map[uint64]*session{},
		calls:     map[*call]struct{}{},
		line:      line{flying: map[*call]struct{}{}, abandoned: map[*requester]int{}},
		attempts:  map[*protocol.Call]*call{},
		questions: map[*question]struct{}{},
		lists:     map[messages.List]*listState{messages.Tools: {}},
		senders:   map[address]*sender{},
		standing:  standing{subscriptions: map[string]struct{}{}, logLevel: first.described.LogLevel},
		rules:     toolRules{pins: map[string]string{}, withdrawn: map[string]struct{}{}},
	}
	k.life, k.endLife = context.WithCancel(context.Background())
	k.handle.keyedBy.Store(&first.described.KeyedBy)
	return k
}

// spawnUnder starts the keeper's actor. Every incarnation of it is the same
// keeper, so that its record of open calls outlives a panic.
func (k *keeper) spawnUnder(parent actor.Context) *actor.PID {
	k.handle.pid = parent.SpawnPrefix(actor.PropsFromProducer(func() actor.Actor { return k },
		actor.WithMailbox(mailbox.Producer(k.lateMail, func(crash *messages.PanicError) { k.crash = crash })),
	), "keeper")
	return k.handle.pid
}

// The messages that a keeper gets from its handle, its timers and its callbacks.
type (
	getStatus struct {
		mail.Quiet
		reply chan<- messages.Status
	}
	// callDue says that a call's context has ended, or that its time may have.
	callDue struct {
		mail.Quiet
		call       *call
		fromCaller bool
	}
	progressed struct {
		mail.Quiet
		call    *call
		attempt *protocol.Call
		report  mcp.Params // progress, or a log message
	}
	listDue struct {
		mail.Quiet
		list messages.List
	}
	// released says that the transport has freed what it held.
	released struct {
		mail.Quiet
		err error
	}
	healthDue struct{ mail.Quiet }
	// nudged says that some time is up. What follows every message sees to it.
	nudged struct{ mail.Quiet }
)

func (k *keeper) Receive(ctx actor.Context) {
	k.actor = ctx
	if k.stopped {
		k.afterStop(ctx.Message(), ctx.Sender())
		return
	}
	switch m := ctx.Message().(type) {
	case *call:
		k.take(m)
	case *routed:
		k.routed(m)
	case *messages.Close:
		k.close(m)
	case messages.Request:
		k.take(k.fromActor(m))
	case *getStatus:
		m.reply <- k.status()
	case *reconfigure:
		k.reconfigure(m)
	case *approve:
		k.approve(m)
	case *wrapperReturned:
		k.unwrapped(m)

	case *dismiss, *getKeys:
		k.tell(k.usher, m) // from here, to stay in order with the calls
	case *dismissed:
		k.dismissed(m)
	case *retire:
		k.leave(m)

	case mail.FromSession:
		if s := k.sessions[m.Sender()]; s != nil { // or else it has gone, and its messages are stale
			k.fromSession(s, m)
		}

	case *progressed:
		k.progress(m)
	case *asked:
		k.askInline(m)
	case *answer:
		k.answered(m)

	case *callDue:
		if !m.fromCaller || !m.call.routed {
			k.checkDue(m.call)
		}
	case *youngDue:
		k.setLateAlarms()
	case *upkeepDue:
		k.tendUpkeep()
	case *weighed:
		k.weighed(m)
	case *listDue:
		k.fetchIfDue(m.list)
	case *healthDue:
		k.step(health.Tick)
	case *nudged:
	case *released:
		k.released(m)

	case *actor.Started:
		k.started()
	case *actor.Terminated:
		k.senderGone(m.Who)
	case *actor.Stopping:
		k.stop()
		return
	case *actor.Restarting:
		return
	default:
		k.refuseStranger(m)
	}
	if k.crash == nil && !k.stopped {
		k.dispatch()
		k.continueDrain()
		if !k.stopped {
			k.tendStandby()
		}
	}
}

func (k *keeper) post(msg any) { k.system.Root.Send(k.self, msg) }

func (k *keeper) nudge() { k.post(&nudged{}) }

// spawn runs f apart from the keeper. Close waits for it.
func (k *keeper) spawn(f func()) { k.callbacks.Go(f) }

func (k *keeper) status() messages.Status {
	s := messages.Status{
		Server: k.name, Key: k.key, State: k.state, Generation: k.generation,
		Breaker: k.health.Breaker(), Failures: k.health.Failures(), NextTrial: k.health.TrialAt(), LastError: k.lastErr,
		Queued: k.line.queue.Len(), InFlight: len(k.line.flying), Questions: len(k.questions),
		Listings: make(map[messages.List]messages.ListStatus, len(k.lists)),
	}
	_, s.LoggingIn = k.config.Login.Last()
	if k.state == messages.Down || k.state == messages.NeedsLogin {
		s.NextRetry = k.health.RetryAt()
	}
	if k.hello != nil {
		s.Protocol = k.hello.ProtocolVersion
	}
	for list, state := range k.lists {
		s.Listings[list] = state.status()
	}
	k.config.Output.Describe(&s)
	if s.Standby = k.standby.waiting; k.hasStandby() && k.session.live() {
		s.PID = k.session.process // the latest process is the spare's
	}
	return s
}
