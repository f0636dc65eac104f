package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A trouble is 20 supervised servers with the same fault.
type trouble struct{ Fault fault }

const troubled = 20

// restless keeps a fault recurring. The default backoff would soon make the servers quiet.
var restless = supervisor.Policy{
	CallTimeout: 100 * time.Millisecond, ProbeTimeout: 100 * time.Millisecond,
	BackoffInitial: 100 * time.Millisecond, BackoffMax: 100 * time.Millisecond,
}

func isolationMeasures() []measure {
	isolation := func(what string, t trouble) measure {
		name := fmt.Sprintf("a healthy server's p99 while %d others %s", troubled, what)
		return measure{name, func(ctx context.Context, b *bench) ([]row, error) { return t.measure(ctx, b, name) }}
	}
	return []measure{
		isolation("crash-loop", trouble{crash}),
		isolation("freeze", trouble{freeze}),
		isolation("flood", trouble{flood}),
	}
}

// measure times a healthy server's calls with the trouble in its own supervisor,
// and with the trouble in another process, which loads the machine as much.
func (t trouble) measure(ctx context.Context, b *bench, name string) ([]row, error) {
	h, err := newHost()
	if err != nil {
		return nil, err
	}
	defer h.close()
	healthy, err := h.connect(ctx, mcpvisor, endpoint{Server: server{Version: legacy}}, supervisor.Policy{})
	if err != nil {
		return nil, err
	}
	length := pick(b, time.Second, 400*time.Millisecond)
	sides := []func() (stop func() error, err error){
		func() (func() error, error) { return t.start(ctx, h) },
		t.startApart,
	}
	rounds, err := interleave(pick(b, 3, 1), len(sides), func(side int) ([]float64, error) {
		stop, err := sides[side]()
		if err != nil {
			return nil, err
		}
		round := func() ([]float64, error) { return pacedCalls(ctx, healthy, length) }
		var times []float64
		if side == 0 {
			times, err = profiled(b, mcpvisor, round)
		} else {
			times, err = round()
		}
		return times, errors.Join(err, stop())
	})
	if err != nil {
		return nil, err
	}
	// One round has too few calls for a p99, so the rounds are pooled.
	within, apart := quantile(slices.Concat(rounds[0]...), 0.99), quantile(slices.Concat(rounds[1]...), 0.99)
	r := row{measure: name}
	r.figures[mcpvisor] = duration(within)
	return []row{r.atMost(within/apart, "its "+duration(apart)+" with them in another process", 2)}, nil
}

// pacedCalls returns the time of each call. It pauses between them, because
// back-to-back calls would crowd into the quiet moments and hide the stalls.
func pacedCalls(ctx context.Context, c client, d time.Duration) ([]float64, error) {
	var times []float64
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Millisecond) {
		began := time.Now()
		if err := echo(ctx, c, len(times)); err != nil {
			return nil, err
		}
		times = append(times, time.Since(began).Seconds())
	}
	return times, nil
}

// start returns once each server has shown its fault by failing a call. Each is
// then called again and again, until stop.
func (t trouble) start(ctx context.Context, h *host) (stop func() error, err error) {
	sessions := make([]client, troubled)
	if err := each(troubled, troubled, func(i int) (err error) {
		sessions[i], err = h.connect(ctx, mcpvisor, endpoint{Server: server{Version: legacy, Fault: t.Fault}}, restless)
		return err
	}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var callers, failed sync.WaitGroup
	errs := make([]error, troubled)
	failed.Add(troubled)
	for i, session := range sessions {
		callers.Go(func() {
			once := sync.OnceFunc(failed.Done)
			defer once()
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if echo(ctx, session, 0) == nil {
					errs[i] = errors.New("a faulty server answered")
				}
				once()
			}
			if t.Fault == flood && session.(supervised).Status().Skipped == 0 {
				errs[i] = errors.New("a server did not flood")
			}
		})
	}
	failed.Wait()
	return func() error {
		cancel()
		callers.Wait()
		closeAll(sessions)
		return errors.Join(errs...)
	}, nil
}

func (t trouble) startApart() (stop func() error, err error) {
	process, err := startChild([]string{"trouble", string(encode(t))})
	if err != nil {
		return nil, err
	}
	if _, err := process.line(); err != nil {
		process.close()
		return nil, err
	}
	return process.finish, nil
}

// runApart is the other process. It prints a line once the trouble has begun.
func (t trouble) runApart() error {
	h, err := newHost()
	if err != nil {
		return err
	}
	defer h.close()
	ctx, cancel := context.WithTimeout(context.Background(), measureTimeout)
	defer cancel()
	stop, err := t.start(ctx, h)
	if err != nil {
		return err
	}
	fmt.Println("begun")
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, stop())
}
