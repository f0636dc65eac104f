package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A sender is a host's actor, or a future, that a keeper owes results.
type sender struct {
	requester
	isActor bool
	open    int // results that it is owed, and attempts that it has abandoned
}

type address struct{ node, id string }

func addressOf(pid *actor.PID) address { return address{pid.Address, pid.Id} }

// callFor returns the call that a request stands for.
func callFor(request messages.Request) *call {
	switch m := request.(type) {
	case *messages.Ping:
		return newRequest(cmp.Or(m, &messages.Ping{}).Context, &mcp.PingParams{})
	case *messages.Refresh:
		return newCall(cmp.Or(m, &messages.Refresh{}).Context, goalRefresh)
	}
	m := cmp.Or(request.(*messages.Call), &messages.Call{})
	return newRequest(m.Context, protocol.Clone(m.Params))
}

func (k *keeper) fromActor(request messages.Request) *call {
	c := callFor(request)
	c.request, c.from = request, k.actor.Sender()
	return c
}

// watchSender ties a call to the life of the actor that made it.
func (k *keeper) watchSender(c *call) {
	pid := c.from
	s := k.senders[addressOf(pid)]
	if s == nil {
		s = &sender{requester: requester{pid: pid}, isActor: !k.isFuture(pid)}
		k.senders[addressOf(pid)] = s
		if s.isActor {
			k.actor.Watch(pid)
		}
	}
	s.hold()
	if c.sender = s; c.requester == nil && s.isActor {
		c.requester = &s.requester
	}
}

func (k *keeper) isFuture(pid *actor.PID) bool {
	process, _ := k.system.ProcessRegistry.GetLocal(pid.Id)
	_, isActor := process.(*actor.ActorProcess)
	return !isActor && strings.HasPrefix(pid.Id, "future")
}

func (s *sender) hold() {
	if s != nil {
		s.open++
	}
}

func (k *keeper) release(s *sender) {
	if s == nil {
		return
	}
	if s.open--; s.open == 0 && k.senders[addressOf(s.pid)] == s {
		delete(k.senders, addressOf(s.pid))
		if s.isActor {
			k.actor.Unwatch(s.pid)
		}
	}
}

var errSenderGone = fmt.Errorf("%w: the actor that asked has stopped", context.Canceled)

func (k *keeper) senderGone(pid *actor.PID) {
	s := k.senders[addressOf(pid)]
	if s == nil {
		return
	}
	delete(k.senders, addressOf(pid))
	for c := range k.calls {
		if c.sender == s {
			k.fail(c, errSenderGone)
		}
	}
}

// tell sends an actor a message, from any goroutine.
func (t *tree) tell(pid *actor.PID, msg any) {
	if pid != nil {
		t.system.Root.Send(pid, msg)
	}
}

// refuseStranger answers a message that is not a request, lest its sender wait for ever.
func (k *keeper) refuseStranger(msg any) {
	if _, isResult := msg.(*messages.Result); !isResult {
		k.tell(k.actor.Sender(), &messages.Result{Err: (&call{method: "the message"}).failure(k.name,
			fmt.Errorf("%w: it is a %T, not a pointer to a messages.Call, Ping, Refresh or Close", messages.ErrInvalid, msg))})
	}
}
