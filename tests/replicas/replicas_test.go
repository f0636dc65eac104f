//go:build replicas && linux

package replicas

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

const servedAgainWithin = 5 * time.Second

func TestTenantsOutlastADrainedAndAKilledGateway(t *testing.T) {
	l := newCluster(t).startLoad()
	began := time.Now()
	l.settle()
	first := l.homes()
	t.Logf("tenants on each gateway: %d, %d, %d", l.count(first, l.gateways[0]), l.count(first, l.gateways[1]), l.count(first, l.gateways[2]))

	l.drain(l.gateways[0])
	l.bringBack(l.gateways[0], first)
	l.kill(l.gateways[1])

	l.stop()
	calls, runs := l.seen(), l.runs()
	for _, c := range calls {
		if n := len(runs[c.id]); n > 1 || n == 0 && c.err == nil || n > 0 && notSent(c.err) {
			t.Errorf("%s ran %d times, and ended with: %v", c.id, n, c.err)
		}
	}
	if log := l.read(l.haproxy.log); strings.Count(log, `"POST `) < len(runs)/2 || strings.Contains(log, l.secret) {
		t.Error("HAProxy's log lacks the requests, or has a token")
	}
	t.Logf("in all: %d calls by %d clients in %v", len(calls), len(l.clients), time.Since(began).Round(time.Second))
}

// count returns how many tenants a gateway has, and wants it to have a share worth testing.
func (l *load) count(homes [tenants]place, g *gateway) (n int) {
	for _, home := range homes {
		if home.gateway == g {
			n++
		}
	}
	if n < tenants/10 {
		l.Fatalf("%s has only %d tenants", g.name, n)
	}
	return n
}

func (l *load) wantNoFailure() {
	l.Helper()
	failed := slices.DeleteFunc(l.seen(), func(c call) bool { return c.err == nil })
	for _, c := range failed[:min(len(failed), 20)] {
		l.Logf("%s, begun at %s, after %v: %v", c.id, c.began.Format(time.StampMilli), c.ended.Sub(c.began), c.err)
	}
	if len(failed) > 0 {
		l.Fatalf("%d calls failed though no gateway was killed", len(failed))
	}
}

// wantOthersUnmoved wants every tenant of another gateway to have the very process that it had.
func (l *load) wantOthersUnmoved(before [tenants]place, g *gateway) {
	for tenant, now := range l.homes() {
		if was := before[tenant]; (was.gateway == g) == (was == now) {
			l.Errorf("%s has gone, and tenant%d went from process %d of %s to process %d of %s", g.name, tenant, was.pid, was.gateway.name, now.pid, now.gateway.name)
		}
	}
}

// processes returns how many a gateway's servers have, which must include children.
func (l *load) processes(g *gateway) int {
	servers, children := g.alive()
	if servers == 0 || children == 0 {
		l.Fatalf("%s has %d servers with %d children", g.name, servers, children)
	}
	return servers + children
}

func (l *load) drain(g *gateway) {
	before, processes := l.homes(), l.processes(g)
	signalled := time.Now()
	l.must(g.Process.Signal(syscall.SIGTERM))
	<-g.exited
	took := time.Since(signalled)
	if servers, children := g.alive(); !g.ProcessState.Success() || servers+children > 0 {
		l.Errorf("%s ended with %v, and left %d servers and %d children", g.name, g.ProcessState, servers, children)
	}
	l.settle()
	l.wantNoFailure()
	l.wantOthersUnmoved(before, g)

	runs, open, late := l.runs(), 0, 0
	for _, c := range l.seen() {
		if at := runs[c.id]; len(at) == 0 || at[0].gateway != g {
			continue
		}
		if c.began.Before(signalled) && c.ended.After(signalled) {
			open++
		}
		if c.ended.After(signalled.Add(drainDelay)) {
			late++
		}
	}
	if open == 0 || late == 0 {
		l.Error("the drain met no call, or none that outlasted its delay")
	}
	l.Logf("drain: %d tenants moved; %d calls were open at SIGTERM and %d after the delay; none failed; it ended its %d processes and exited in %v",
		l.count(before, g), open, late, processes, took.Round(time.Millisecond))
}

func (l *load) bringBack(g *gateway, first [tenants]place) {
	l.start(g)
	l.said(l.haproxy, g.name+" is UP")
	l.settle()
	l.wantNoFailure()
	for tenant, now := range l.homes() {
		if was := first[tenant]; now.gateway != was.gateway || now.gateway != g && now != was {
			l.Errorf("%s is back, and tenant%d is not where it was", g.name, tenant)
		}
	}
}

func (l *load) kill(g *gateway) {
	before, processes := l.homes(), l.processes(g)
	killed := time.Now()
	l.must(g.Process.Kill())
	l.until("its processes have gone", func() bool {
		servers, children := g.alive()
		return servers+children == 0
	})
	cleaned := time.Since(killed)
	l.said(l.haproxy, g.name+" is DOWN")
	l.settle()
	l.wantOthersUnmoved(before, g)

	runs, failed, ran, waits := l.runs(), 0, 0, map[client]time.Duration{}
	for _, c := range l.seen() {
		own := before[c.tenant].gateway == g
		switch wait := c.ended.Sub(killed); {
		case c.err == nil && own && wait > 0 && len(runs[c.id]) > 0 && runs[c.id][0].gateway != g:
			if earlier, ok := waits[c.client]; !ok || wait < earlier {
				waits[c.client] = wait
			}
		case c.err == nil, wait < 0:
		case !own, wait > servedAgainWithin:
			l.Errorf("%s, of %s, failed %v after the kill: %v", c.id, before[c.tenant].gateway.name, wait, c.err)
		default:
			failed, ran = failed+1, ran+min(len(runs[c.id]), 1)
		}
	}
	if ran == 0 {
		l.Error("the kill cut off no call that had run")
	}
	sorted := slices.Sorted(maps.Values(waits))
	if len(sorted) != len(eras)*l.count(before, g) {
		l.Fatalf("only %d clients were served again", len(sorted))
	}
	slowest := sorted[len(sorted)-1]
	if slowest > servedAgainWithin {
		l.Errorf("a client was served again only after %v", slowest)
	}
	l.Logf("kill: %d tenants moved; %d of their calls failed, of which %d had run; served again in %v (median), %v (slowest); its %d processes were gone in %v",
		l.count(before, g), failed, ran, sorted[len(sorted)/2].Round(time.Millisecond), slowest.Round(time.Millisecond), processes, cleaned.Round(time.Millisecond))
}

func TestProgressIsStreamed(t *testing.T) {
	c := newCluster(t)
	sup := c.newSupervisor(supervisor.Options{})
	for i, era := range eras {
		for serverEra := range eras {
			tenant := 2*i + serverEra
			ctx, reported := context.WithCancel(c.ctx)
			ctx = supervisor.WithRequester(ctx, supervisor.Requester{Progress: func(context.Context, *mcp.ProgressNotificationParams) { reported() }})
			// Nothing but a report in the middle of its response ends this call.
			if err := c.connect(sup, tenant, era).act(ctx, fmt.Sprint(tenant, era), "progress 1", "hang"); ctx.Err() == nil || c.ctx.Err() != nil {
				t.Fatalf("tenant%d's %s client got no progress: %v", tenant, era, err)
			}
		}
	}
}

// This is a limit: the answer goes to a gateway that never asked.
func TestQuestionOpenAsItsTenantMovesFailsItsCallAndRepeatsNothing(t *testing.T) {
	c := newCluster(t)
	sup := c.newSupervisor(supervisor.Options{})
	moved, errs := make(chan struct{}), map[string]chan error{}
	asked := make(chan struct{}, 2*len(eras))
	ctx := supervisor.WithRequester(c.ctx, supervisor.Requester{Elicit: func(ctx context.Context, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		asked <- struct{}{}
		select {
		case <-moved:
		case <-ctx.Done():
		}
		return &mcp.ElicitResult{Action: "accept"}, nil
	}})
	// Each pairing of eras takes the next tenant of one gateway.
	g, tenant := c.gateways[0], 0
	for _, era := range eras {
		for serverEra := range eras {
			for ; ; tenant++ {
				each, id := c.connect(sup, tenant, era), fmt.Sprint("probe", tenant)
				if c.must(each.act(c.ctx, id)); tenant%2 == serverEra && c.runs()[id][0].gateway == g {
					id, result := fmt.Sprint(era, "-to-", eras[serverEra]), make(chan error, 1)
					errs[id] = result
					go func() { result <- each.act(ctx, id, "run", "ask") }()
					tenant++
					break
				}
			}
		}
	}
	c.until("all are asked", func() bool { return len(asked) == cap(asked) })
	c.must(g.Process.Signal(syscall.SIGTERM))
	c.said(c.haproxy, g.name+" is DOWN")
	close(moved)

	for id, result := range errs {
		err := <-result
		answers := g.find(chaos.Entry{Kind: chaos.Answer, ID: id, Action: "accept"})
		if runs := len(c.runs()[id]); err == nil || notSent(err) || c.ctx.Err() != nil || runs != 1 || len(answers) > 0 {
			t.Errorf("%s ran %d times, got %d answers, and ended with: %v", id, runs, len(answers), err)
		}
		t.Logf("%s: %v", id, err)
	}
}
