//go:build unix

package tests

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func newManaged(t *testing.T, script chaos.Script) (*chaos.Process, transport.Managed) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	p, stdio := newProcess(t, script)
	stdio.Command, stdio.Args = p.HTTPCommand(free.Addr().String())
	return p, transport.Managed{Process: stdio, HTTP: transport.HTTP{URL: "http://" + free.Addr().String() + "/mcp"}}
}

func TestManagedProcessIsSharedAndItsSessionsComeBackAfterIt(t *testing.T) {
	for _, script := range []chaos.Script{legacyHTTP, modernHTTP, oldSSE} {
		script.SlowStart = 50 * time.Millisecond
		p, managed := newManaged(t, script)
		sup := newSupervisor(t, supervisor.Options{})
		one := add(t, sup, supervisor.Server{Name: "one", Transport: managed}, p.Server).ready()
		two := add(t, sup, supervisor.Server{Name: "two", Transport: managed}, p.Server).ready()
		equal(t, "starts", one.ledger.Starts(), 1)
		equal(t, "the second's process", two.Status().PID, one.await(chaos.Entry{Kind: chaos.Start}).PID)

		events := sup.Events(t.Context())
		one.call(t.Context(), chaos.Act, "a", "run", "crash").failed(t, messages.Unknown, messages.ErrConnectionLost)
		for range 2 {
			mentions(t, next(t, events, to(messages.Down)).Err, "exit status 3", "crashing on purpose")
		}
		equal(t, "failures", one.Status().Failures, 1)
		one.works("b")
		two.works("c")
		equal(t, "starts", one.ledger.Starts(), 2)

		must(t, sup.Remove(t.Context(), "one"))
		two.works("d")
		must(t, two.Restart(t.Context()))
		equal(t, "starts", one.ledger.Starts(), 3)
		must(t, sup.Close(t.Context()))
		equal(t, "living processes", len(living(p.Ledger())), 0)
	}
}

func TestManagedProcessOutlivesAnExpiredSessionButNotAFreeze(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{
		Name: "chaos", Transport: managed, Policy: supervisor.Policy{ProbeTimeout: 200 * time.Millisecond},
	}, p.Server).ready()
	events := r.sup.Events(t.Context())
	_ = r.call(t.Context(), chaos.Act, "a", "reply", "expire-sessions", "end-get")
	next(t, events, to(messages.Ready))
	equal(t, "starts", r.ledger.Starts(), 1)

	freeze(t, r.Status().PID)
	r.call(within(t, 300*time.Millisecond), chaos.Act, "b").failed(t, messages.Unknown)
	next(t, events, to(messages.Ready))
	r.works("c")
	equal(t, "starts and living processes", [2]int{r.ledger.Starts(), len(living(r.ledger))}, [2]int{2, 1})
}

func TestManagedStartThatFailsSaysWhy(t *testing.T) {
	p, managed := newManaged(t, chaos.Script{FailStarts: chaos.UntilHealed})
	server := supervisor.Server{Name: "chaos", Transport: managed, Policy: supervisor.Policy{BreakerThreshold: 1}}
	r := add(t, newSupervisor(t, supervisor.Options{}), server, p.Server)
	r.call(t.Context(), chaos.Act, "a").failed(t, messages.NotSent)
	exit, _ := errors.AsType[*messages.ExitError](r.Status().LastError)
	equal(t, "the exit", exit.Status, "exit status 3")
	mentions(t, exit, "chaos:")

	managed.HTTP.URL = newSite(t, chaos.Script{}).start().web.URL
	server.Transport = managed
	mentions(t, add(t, newSupervisor(t, supervisor.Options{}), server, p.Server).call(t.Context(), chaos.Act, "a").err, "something else already answers")
}

func TestManagedSecretsAreMaskedForEveryServerThatSharesTheProcess(t *testing.T) {
	const key = "k3y0123456789abcdefghij"
	p, managed := newManaged(t, legacyHTTP)
	managed.Process.Env["API_KEY"] = key
	sup := newSupervisor(t, supervisor.Options{})
	for _, name := range []string{"one", "two"} {
		r := add(t, sup, supervisor.Server{Name: name, Transport: managed}, p.Server).ready()
		// The server's error repeats the call's id.
		err := r.call(t.Context(), chaos.Act, key, "error -32603").err
		mentions(t, err, "call *** fails")
	}
}
