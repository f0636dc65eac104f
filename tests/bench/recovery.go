package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

const slowStart = 300 * time.Millisecond

// A recovery times the way from a crash to the next good call. The other
// libraries do not recover, so their figure is a cold start.
type recovery struct {
	name    string
	delay   time.Duration
	standby bool
	// limit is the target, as a multiple of the raw client's cold start.
	limit float64
}

func recoveryMeasures() []measure {
	var all []measure
	for _, r := range []recovery{
		{name: "crash to next good call, no delay at start", limit: 1.1},
		{name: "crash to next good call, 300 ms start", delay: slowStart, limit: 1.1},
		{name: "crash to next good call, 300 ms start, with a standby", delay: slowStart, standby: true, limit: 0.05},
	} {
		all = append(all, measure{r.name, r.measure})
	}
	return append(all, measure{"50 servers starting", fleetStart})
}

func (r recovery) measure(ctx context.Context, b *bench) ([]row, error) {
	h, err := newHost()
	if err != nil {
		return nil, err
	}
	defer h.close()
	at := endpoint{Server: server{Version: modern, Delay: r.delay}}
	rounds := pick(b, 3, 1)
	if r.delay == 0 {
		rounds = pick(b, 41, 5)
	}
	times, err := interleave(rounds, libraries, func(side int) (float64, error) {
		// A fresh server each time, since only a first restart is immediate.
		began := time.Now()
		c, err := h.connect(ctx, library(side), at, supervisor.Policy{Standby: r.standby})
		if err != nil {
			return 0, err
		}
		defer c.close()
		err = echo(ctx, c, 0)
		if s, ok := c.(supervised); ok && err == nil {
			return profiled(b, mcpvisor, func() (float64, error) { return r.crash(ctx, s) })
		}
		return time.Since(began).Seconds(), err
	})
	if err != nil {
		return nil, err
	}
	result := row{measure: r.name}
	for who := range libraries {
		result.figures[who] = duration(median(times[who]))
		if library(who) != mcpvisor {
			result.figures[who] += " cold"
		}
	}
	return []row{result.atMost(median(times[mcpvisor])/median(times[raw]), "raw's cold start", r.limit)}, nil
}

// crash kills the server, and returns the seconds until another process has answered a call.
func (r recovery) crash(ctx context.Context, s supervised) (float64, error) {
	for r.standby && !s.Status().Standby {
		if ctx.Err() != nil {
			return 0, fmt.Errorf("waiting for a standby: %w", ctx.Err())
		}
		time.Sleep(5 * time.Millisecond)
	}
	pid := s.Status().PID
	if pid <= 0 {
		return 0, errors.New("the server has no process")
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return 0, err
	}
	defer func() { _ = process.Release() }()

	began := time.Now()
	if err := process.Kill(); err != nil {
		return 0, err
	}
	// A call that is written to the dying process fails, and the caller makes another.
	for n := 1; ; n++ {
		err := echo(ctx, s, n)
		took := time.Since(began)
		if err == nil && s.Status().PID != pid {
			return took.Seconds(), nil
		}
		if _, failed := errors.AsType[*messages.CallError](err); err != nil && (!failed || ctx.Err() != nil) {
			return 0, err
		}
	}
}

// fleetStart times 50 slow servers until all are ready. The other libraries get
// a goroutine for each; mcpvisor gets one for all.
func fleetStart(ctx context.Context, b *bench) ([]row, error) {
	const size, besideHung = 50, libraries
	at := endpoint{Server: server{Version: modern, Delay: slowStart}}
	times, err := interleave(pick(b, 3, 1), libraries+1, func(side int) (float64, error) {
		h, err := newHost()
		if err != nil {
			return 0, err
		}
		defer h.close()
		sessions := make([]client, size)
		defer closeAll(sessions)
		who := library(side % libraries)
		return profiled(b, who, func() (float64, error) {
			began := time.Now()
			if side == besideHung {
				if _, err := h.add(endpoint{Server: server{Version: modern, Fault: freeze, AtStart: true}}, supervisor.Policy{}); err != nil {
					return 0, err
				}
			}
			if err := h.startAll(ctx, who, at, sessions); err != nil {
				return 0, err
			}
			err := each(size, size, func(i int) error { return echo(ctx, sessions[i], i) })
			return time.Since(began).Seconds(), err
		})
	})
	if err != nil {
		return nil, err
	}
	alone, hung := row{measure: "50 servers starting, 300 ms each"}, row{measure: "50 servers starting, after one that hangs"}
	for who := range libraries {
		alone.figures[who] = duration(median(times[who]))
	}
	hung.figures[mcpvisor] = duration(median(times[besideHung]))
	return []row{
		alone.atMost(median(times[mcpvisor])/median(times[raw]), "raw's, in parallel", 1.5),
		hung.atMost(median(times[besideHung])/median(times[mcpvisor]), "its time without it", 1.1),
	}, nil
}

// startAll fills sessions with ones that can be called.
func (h *host) startAll(ctx context.Context, who library, at endpoint, sessions []client) error {
	if who != mcpvisor {
		return each(len(sessions), len(sessions), func(i int) (err error) {
			sessions[i], err = h.connect(ctx, who, at, supervisor.Policy{})
			return err
		})
	}
	for i := range sessions {
		session, err := h.add(at, supervisor.Policy{})
		if err != nil {
			return err
		}
		sessions[i] = session
	}
	return nil
}
