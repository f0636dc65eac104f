package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"
)

const manyCallers = 32

// A route is one way from the client to the server.
type route struct {
	session *mcp.ClientSession
	gateway int // its pid, or zero if there is none
}

// The routes, in the table's order.
const (
	direct = iota
	overStdio
	overHTTP
	rival
	routes
)

// A cost is that of one call: the time that passed, and the gateway's CPU time.
type cost struct{ wall, cpu time.Duration }

func (b *bench) calls(ctx context.Context) (err error) {
	fmt.Println("Time per call, and in brackets the gateway's CPU time per call:")
	fmt.Println("\n| Protocol | Callers | Direct, stdio | mcpvisor, stdio | mcpvisor, HTTP | supergateway, HTTP | supergateway ÷ mcpvisor |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|")
	for _, era := range []string{legacy, modern} {
		if failed := b.callsIn(ctx, era); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", era, failed))
		}
	}
	return err
}

func (b *bench) callsIn(ctx context.Context, era string) (lost error) {
	ours, err := b.startMcpvisor(ctx, era)
	if err != nil {
		return err
	}
	defer ours.stop()
	theirs, err := b.startSupergateway(ctx, era)
	if err != nil {
		return err
	}
	defer theirs.stop()
	args := b.serveCommand(era)
	piped := exec.Command(args[0], args[1:]...)

	var all [routes]route
	for i, transport := range [routes]mcp.Transport{
		direct:    &mcp.CommandTransport{Command: exec.Command(b.self, "server", era)},
		overStdio: &mcp.CommandTransport{Command: piped},
		overHTTP:  ours.transport(""),
		rival:     theirs.transport(""),
	} {
		if all[i].session, err = connect(ctx, transport, era); err != nil {
			return err
		}
		defer all[i].session.Close()
	}
	all[overStdio].gateway, all[overHTTP].gateway, all[rival].gateway = piped.Process.Pid, ours.cmd.Process.Pid, theirs.cmd.Process.Pid
	for _, r := range all[overHTTP:] {
		if _, err := r.load(ctx, manyCallers, b.warmUp); err != nil {
			return err
		}
	}

	for _, callers := range []int{1, manyCallers} {
		c, err := b.interleave(ctx, all, callers)
		if err != nil {
			return err
		}
		wall, cpu := float64(c[rival].wall)/float64(c[overHTTP].wall), float64(c[rival].cpu)/float64(c[overHTTP].cpu)
		fmt.Printf("| %s | %d | %d µs | %v | %v | %v | %.1f (%.1f) |\n", era, callers, c[direct].wall.Microseconds(), c[overStdio], c[overHTTP], c[rival], wall, cpu)
		if !(wall > 1 && cpu > 1) {
			lost = errors.Join(lost, fmt.Errorf("with %d callers, supergateway is not beaten", callers))
		}
	}
	return lost
}

func (c cost) String() string {
	return fmt.Sprintf("%d µs (%d)", c.wall.Microseconds(), c.cpu.Microseconds())
}

// interleave returns each route's median cost. The order rotates, so that drift falls on all alike.
func (b *bench) interleave(ctx context.Context, all [routes]route, callers int) (medians [routes]cost, err error) {
	var walls, cpus [routes][]time.Duration
	for turn := range b.rounds * routes {
		i := (turn + turn/routes) % routes
		runtime.GC() // no route pays for the garbage that the client made on another
		c, err := all[i].load(ctx, callers, b.turn)
		if err != nil {
			return medians, err
		}
		walls[i], cpus[i] = append(walls[i], c.wall), append(cpus[i], c.cpu)
	}
	for i := range medians {
		medians[i] = cost{median(walls[i]), median(cpus[i])}
	}
	return medians, nil
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// load has each caller make one call after another for a while.
func (r route) load(ctx context.Context, callers int, d time.Duration) (cost, error) {
	var calls atomic.Int64
	var group errgroup.Group
	cpu, began := cpuTime(r.gateway), time.Now()
	for range callers {
		group.Go(func() error {
			for {
				if err := echo(ctx, r.session, calls.Add(1)); err != nil || time.Since(began) >= d {
					return err
				}
			}
		})
	}
	err := group.Wait()
	wall, n := time.Since(began), time.Duration(calls.Load())
	return cost{wall / n, (cpuTime(r.gateway) - cpu) / n}, err
}
