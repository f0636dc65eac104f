package supervisor

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/secret"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A keeper is the actor that stands for one server. Its methods are filed by subject:
//
//	keeper_calls.go      admitting, timing and settling calls
//	keeper_attempts.go   sending them, and judging what comes back
//	keeper_questions.go  routing questions and their answers
//	keeper_lists.go      keeping the listings
//	keeper_tools.go      deciding which tools are offered
//	keeper_standing.go   remembering subscriptions and the log level
//	keeper_sessions.go   starting and replacing sessions
//	keeper_stop.go       draining, closing and crashing
type keeper struct {
	// These never change.
	*tree
	name    string
	policy  Policy
	config  *protocol.Config
	handle  *Session
	lazy    bool
	roots   []*mcp.Root
	begun   chan struct{}   // closed once the actor has started
	life    context.Context // ends when the keeper has stopped
	endLife context.CancelFunc

	self  *actor.PID
	actor actor.Context // of the message in hand

	service    wire.Service // what a remote server's transport holds, until it is released
	health     *health.Machine
	alarm      *time.Timer // for the machine's next tick
	alarmAt    time.Time
	state      messages.State
	session    *session // nil between sessions
	generation uint64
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
	cached    *protocol.Listing // the tools that the cache had at the start
	cachedAt  time.Time

	drain       *drain
	closers     []closer
	crash       *messages.PanicError // from its own panic until it has recovered
	stopped     bool                 // it takes no more calls
	finishedAll bool                 // its actor has ended
	leftOver    error                // what the last session could not stop
}

func newKeeper(t *tree, server Server) (*keeper, error) {
	if err := server.check(); err != nil {
		return nil, err
	}
	p, err := server.Policy.resolved()
	if err != nil {
		return nil, err
	}
	log, secrets := t.log.For(server.Name), new(secret.Set)
	settings := &wire.Settings{
		Limits:   wire.Limits{MaxBytes: p.MaxMessageBytes, MaxDepth: p.MaxDepth},
		ExitWait: p.ExitWait, TermWait: p.TermWait,
		Warden: &t.warden, Secrets: secrets, Output: wire.NewOutput(p.StderrBytes, secrets, log), Log: log,
		Login: new(wire.Pause), Shared: &t.shared,
	}
	dialer, err := guard.Call(func() (wire.Dialer, error) { return server.Transport.Dialer(settings) })
	if err != nil {
		return nil, fmt.Errorf("Transport: %w", err)
	}
	service, isRemote := dialer.(wire.Service)
	if isRemote {
		p.KeepAlive = cmp.Or(p.KeepAlive, time.Minute)
	}
	var roots []*mcp.Root
	for _, root := range server.Roots {
		roots = append(roots, new(*root))
	}
	life, endLife := context.WithCancel(context.Background())
	return &keeper{
		life: life, endLife: endLife, lazy: server.Lazy, roots: roots, begun: make(chan struct{}),
		tree: t, name: server.Name, policy: p, service: service,
		config: &protocol.Config{
			Settings: settings, Dialer: dialer, Client: t.options.Client, Capabilities: server.capabilities(t.options),
			Sending: t.options.SendingMiddleware, Receiving: t.options.ReceivingMiddleware,
			MaxPages: p.MaxPages, MaxItems: p.MaxItems, MaxRequests: maxRoundSize + p.MaxInFlight,
		},
		handle: &Session{name: server.Name, root: t.system.Root, done: make(chan struct{})},
		health: health.New(health.Config{
			Initial: p.BackoffInitial, Max: p.BackoffMax, Jitter: p.BackoffJitter, Stable: p.BackoffReset,
			Threshold: p.BreakerThreshold, Cooldown: p.BreakerCooldown,
		}),
		calls:     map[*call]struct{}{},
		line:      line{slots: p.MaxInFlight, replays: p.MaxReplays, flying: map[*call]struct{}{}, abandoned: map[*requester]int{}},
		attempts:  map[*protocol.Call]*call{},
		questions: map[*question]struct{}{},
		lists:     map[messages.List]*listState{messages.Tools: {}},
		senders:   map[address]*sender{},
		rules: toolRules{
			filter: catalog.Filter{Allow: slices.Clone(server.Tools.Allow), Deny: slices.Clone(server.Tools.Deny)},
			pins:   maps.Collect(maps.All(server.Pins)), withdrawn: map[string]struct{}{},
		},
		standing: standing{subscriptions: map[string]struct{}{}, logLevel: server.LogLevel},
	}, nil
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
		call *call
	}
	progressed struct {
		mail.Quiet
		call    *call
		attempt *protocol.Call
		report  *mcp.ProgressNotificationParams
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
	drainDue  struct{ mail.Quiet }
)

func (k *keeper) Receive(ctx actor.Context) {
	k.actor = ctx
	if k.stopped {
		k.afterStop(ctx.Message(), ctx.Sender())
		return
	}
	if m, ok := ctx.Message().(interface{ Sender() uint64 }); ok && (k.session == nil || m.Sender() != k.generation) {
		return // from a session that has gone
	}
	switch m := ctx.Message().(type) {
	case *call:
		k.admit(m)
	case *messages.Close:
		k.close(m)
	case messages.Request:
		k.admit(k.fromActor(m))
	case *getStatus:
		m.reply <- k.status()
	case *approve:
		k.approve(m)
	case *wrapperReturned:
		k.unwrapped(m)

	case *mail.Connected:
		k.connected(m)
	case *mail.Finished:
		k.finished(m)
	case *mail.Listed:
		k.listed(m)
	case *mail.Changed:
		k.listChanged(m.List)
	case *mail.Lost:
		k.era = m.Era
		k.lost(m.Err)
	case *mail.Ended:
		k.ended(m.Err)

	case *progressed:
		k.progress(m)
	case *asked:
		k.askInline(m)
	case *answer:
		k.answered(m)

	case *callDue:
		k.checkDue(m.call)
	case *listDue:
		k.fetchIfDue(m.list)
	case *healthDue:
		k.step(health.Tick)
	case *drainDue:
	case *released:
		k.service, k.leftOver = nil, cmp.Or(m.err, k.leftOver)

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
	}
}

func (k *keeper) post(msg any) { k.system.Root.Send(k.self, msg) }

// spawn runs f apart from the keeper. Close waits for it.
func (k *keeper) spawn(f func()) { k.callbacks.Go(f) }

func (k *keeper) status() messages.Status {
	s := messages.Status{
		Server: k.name, State: k.state, Generation: k.generation,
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
	return s
}
