package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// refusal times calls to a server that cannot start, beside calls to a healthy one.
func refusal(ctx context.Context, b *bench) ([]row, error) {
	h, err := newHost()
	if err != nil {
		return nil, err
	}
	defer h.close()
	healthy, err := h.connect(ctx, mcpvisor, endpoint{Server: server{Version: legacy}}, supervisor.Policy{})
	if err != nil {
		return nil, err
	}
	// The long backoff keeps restarts out of the rounds.
	broken, err := h.add(endpoint{Server: server{Version: legacy, Fault: crash, AtStart: true}}, supervisor.Policy{
		BreakerThreshold: 2, BreakerCooldown: time.Hour, BackoffInitial: time.Hour, BackoffMax: time.Hour,
	})
	if err != nil {
		return nil, err
	}
	refused := func(ctx context.Context, n int) error {
		if err := echo(ctx, broken, n); !errors.Is(err, messages.ErrBreakerOpen) {
			return errors.Join(fmt.Errorf("call %d was not refused by the breaker", n), err)
		}
		return nil
	}
	if err := refused(ctx, 0); err != nil { // waits in the queue until the breaker opens
		return nil, err
	}
	sides := []func(context.Context, int) error{refused, func(ctx context.Context, n int) error { return echo(ctx, healthy, n) }}
	length := pick(b, 100*time.Millisecond, 50*time.Millisecond)
	loads, err := interleave(pick(b, 11, 3), len(sides), func(side int) (load, error) {
		return profiled(b, mcpvisor, func() (load, error) { return drive(ctx, 1, length, sides[side]) })
	})
	if err != nil {
		return nil, err
	}
	refusedIn, answeredIn := medianOf(loads[0], load.timePerCall), medianOf(loads[1], load.timePerCall)
	r := row{measure: "a call refused by an open breaker"}
	r.figures[mcpvisor] = duration(refusedIn)
	return []row{r.atMost(refusedIn/answeredIn, "a real call's "+duration(answeredIn), 0.1)}, nil
}
