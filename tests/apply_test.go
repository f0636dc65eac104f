package tests

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func TestApplyTouchesOnlyWhatChanged(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		sup := newSupervisor(t, supervisor.Options{})
		same, old, removed := chaos.NewMemory(everything(era)), chaos.NewMemory(everything(era)), chaos.NewMemory(chaos.Script{})
		unchanged := supervisor.Server{Name: "same", Transport: memoryTransport(same)}
		add(t, sup, unchanged, same.Server).ready()
		add(t, sup, supervisor.Server{Name: "removed", Transport: memoryTransport(removed)}, removed.Server).ready()
		changed := add(t, sup, supervisor.Server{Name: "changed", Transport: memoryTransport(old)}, old.Server)
		must(t, changed.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "chaos://a"}))
		flying := changed.queue(t.Context(), chaos.Act, "flying", "sleep 2s")
		queued := changed.queue(t.Context(), chaos.Act, "queued")
		denied := changed.queue(t.Context(), chaos.Put, "denied")

		successor := chaos.NewMemory(everything(era))
		unchanged.Policy.MaxInFlight, unchanged.Pins = 1, map[string]string{} // which only spell out the defaults
		must(t, sup.Apply(t.Context(), []supervisor.Server{
			unchanged,
			{Name: "changed", Transport: memoryTransport(successor), Tools: catalog.Filter{Deny: []string{chaos.Put}}},
			{Name: "new", Transport: memoryTransport(chaos.NewMemory(chaos.Script{}))},
		}))
		for m, exits := range map[*chaos.Memory]int{same: 0, old: 1, removed: 1} {
			equal(t, "exits", m.Ledger().Count(chaos.Entry{Kind: chaos.Exit}), exits)
		}
		(<-flying).is(t, "done flying")
		(<-queued).is(t, "done queued")
		(<-denied).failed(t, messages.NotSent, messages.ErrWithheld)
		equal(t, "runs by the successor", successor.Ledger().Runs("queued"), 1)
		equal(t, "its subscriptions", successor.Ledger().Count(chaos.Entry{Kind: chaos.Subscribe}), 1)
		equal(t, "the handle", sup.Session("changed"), changed.Session)
		all, err := sup.Discover(t.Context())
		must(t, err)
		equal(t, "tools", len(all.Tools()), 8)
	})
}

func TestApplyMendsABrokenServerAtOnceAndKeepsOneWhoseChangeIsInvalid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sup := newSupervisor(t, supervisor.Options{})
		broken := addInMemory(t, sup, supervisor.Server{Name: "broken"}, chaos.Script{FailStarts: chaos.UntilHealed})
		good := addInMemory(t, sup, supervisor.Server{Name: "good"}, chaos.Script{})
		pass(time.Hour)
		mended := supervisor.Server{Name: "broken", Transport: memoryTransport(chaos.NewMemory(chaos.Script{}))}
		mentions(t, sup.Apply(t.Context(), []supervisor.Server{mended, mended}), "twice")
		mentions(t, sup.Apply(t.Context(), []supervisor.Server{mended, {Name: "good"}}), `"good"`, "Transport")

		got := broken.call(t.Context(), chaos.Act, "a")
		got.is(t, "done a")
		equal(t, "time", got.took, 0)
		good.works("b")
		equal(t, "starts", good.ledger.Starts(), 1)
	})
}

func TestApplyEndsByItsDeadlineAndLeavesALazyServerIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{})
		lazy := addInMemory(t, r.sup, supervisor.Server{Name: "lazy", Lazy: true}, chaos.Script{})
		hung := r.queue(t.Context(), chaos.Act, "hung", "hang")
		began := time.Now()
		must(t, r.sup.Apply(within(t, time.Second), []supervisor.Server{
			{Name: "chaos", Transport: memoryTransport(r.memory)}, {Name: "lazy", Transport: memoryTransport(lazy.memory), Lazy: true},
		}))
		equal(t, "time", time.Since(began), time.Second)
		(<-hung).failed(t, messages.Unknown, messages.ErrConnectionLost)
		r.works("a")
		equal(t, "state", lazy.Status().State, messages.Idle)
		lazy.works("b")
	})
}

func TestReloadUnderLoadLosesNoCall(t *testing.T) {
	steady, steadyStdio := newProcess(t, chaos.Script{})
	_, changingStdio := newProcess(t, chaos.Script{Era: chaos.Legacy})
	site := newSite(t, legacyHTTP).start()
	sup := newSupervisor(t, supervisor.Options{})
	apply := func(i int) {
		changingStdio.Env["ROUND"] = fmt.Sprint(i) // the same map, changed in place
		must(t, sup.Apply(t.Context(), []supervisor.Server{
			{Name: "steady", Transport: steadyStdio},
			{Name: "changing", Transport: changingStdio},
			{Name: "remote", Transport: transport.HTTP{URL: site.web.URL + "/mcp", Headers: map[string]string{"X-Round": fmt.Sprint(i)}}},
			{Name: fmt.Sprint("passing-", i), Transport: memoryTransport(chaos.NewMemory(chaos.Script{}))},
		}))
	}
	apply(0)
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	for _, name := range []string{"steady", "steady", "changing", "changing", "remote", "remote"} {
		load.Go(func() {
			for i := 0; i < 100_000 && ctx.Err() == nil; i++ {
				if _, err := sup.Session(name).CallTool(t.Context(), &mcp.CallToolParams{Name: chaos.Act}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for i := range 8 {
		must(t, sup.Session("changing").WaitReady(t.Context()))
		apply(i + 1)
	}
	stop()
	load.Wait()
	equal(t, "starts of the unchanged server", steady.Ledger().Starts(), 1)
	equal(t, "generation of the changed one", sup.Session("changing").Status().Generation, 9)
}
