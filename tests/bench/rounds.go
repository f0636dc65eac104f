package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A bench holds the settings of a run.
type bench struct {
	Quick bool
	// Profiles is the directory that takes a CPU profile for each of mcpvisor's
	// rounds. Empty means none.
	Profiles string
}

// pick returns the value for a full run, or that for a quick one.
func pick[T any](b *bench, full, quick T) T {
	if b.Quick {
		return quick
	}
	return full
}

// interleave gives each of n sides the same number of turns, and returns each
// side's samples. The order rotates, so that drift falls on all sides alike.
func interleave[T any](rounds, n int, turn func(side int) (T, error)) ([][]T, error) {
	samples := make([][]T, n)
	for round := range rounds {
		for i := range n {
			side := (round + i) % n
			runtime.GC() // no side pays for another's garbage
			sample, err := turn(side)
			if err != nil {
				return nil, err
			}
			samples[side] = append(samples[side], sample)
		}
	}
	return samples, nil
}

func quantile[T cmp.Ordered](samples []T, q float64) T {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

func median[T cmp.Ordered](samples []T) T { return quantile(samples, 0.5) }

func medianOf[S any, T cmp.Ordered](samples []S, figure func(S) T) T {
	figures := make([]T, len(samples))
	for i, sample := range samples {
		figures[i] = figure(sample)
	}
	return median(figures)
}

// A load is what one round of calls came to.
type load struct {
	Calls     int
	Wall, CPU time.Duration
}

func (l load) timePerCall() float64       { return l.Wall.Seconds() / float64(l.Calls) }
func (l load) cpuPerCall() float64        { return l.CPU.Seconds() / float64(l.Calls) }
func (l load) callsPerSecond() float64    { return float64(l.Calls) / l.Wall.Seconds() }
func (l load) callsPerCPUSecond() float64 { return float64(l.Calls) / l.CPU.Seconds() }

// drive has each of the callers repeat call for d. No two calls have the same n.
func drive(ctx context.Context, callers int, d time.Duration, call func(ctx context.Context, n int) error) (load, error) {
	counts, errs := make([]int, callers), make([]error, callers)
	var group sync.WaitGroup
	cpu, began := cpuTime(), time.Now()
	for caller := range callers {
		group.Go(func() {
			// A context for each caller, as in a host: a shared one would be a shared lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			var count int
			var err error
			for ; err == nil && (count == 0 || time.Since(began) < d); count++ {
				err = call(ctx, count*callers+caller)
			}
			counts[caller], errs[caller] = count, err
		})
	}
	group.Wait()
	l := load{Wall: time.Since(began), CPU: cpuTime() - cpu}
	for _, count := range counts {
		l.Calls += count
	}
	return l, cmp.Or(errs...)
}

// each runs do for 0 to n-1, at most width at a time. A worker stops at its first error.
func each(n, width int, do func(i int) error) error {
	errs := make([]error, width)
	var group sync.WaitGroup
	for worker := range width {
		group.Go(func() {
			for i := worker; i < n && errs[worker] == nil; i += width {
				errs[worker] = do(i)
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

// echo makes a small call, and checks that the reply is that call's own.
func echo(ctx context.Context, c client, n int) error {
	want := "the quick brown fox, call " + strconv.Itoa(n)
	got, err := c.call(ctx, "echo", want)
	if err == nil && got != want {
		return fmt.Errorf("echo gave %.80q for %q", got, want)
	}
	return err
}

// read fetches the 1 MiB document, and checks every byte.
func read(ctx context.Context, c client, _ int) error {
	got, err := c.call(ctx, "read", "")
	if err == nil && got != document() {
		return fmt.Errorf("read gave %d bytes that are not the document", len(got))
	}
	return err
}

// profiled runs one round of a client, under the profiler if it is mcpvisor's.
func profiled[T any](b *bench, who library, round func() (T, error)) (result T, err error) {
	if b.Profiles == "" || who != mcpvisor {
		return round()
	}
	file, err := os.CreateTemp(b.Profiles, "*.pprof")
	if err != nil {
		return result, err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return result, err
	}
	defer pprof.StopCPUProfile()
	return round()
}

// mergeProfiles makes one profile of the rounds', since the profiler cannot pause.
func (b *bench) mergeProfiles(path string) error {
	parts, _ := filepath.Glob(filepath.Join(b.Profiles, "*.pprof"))
	if len(parts) == 0 {
		return errors.New("-cpuprofile: none of these measures has a round to profile")
	}
	out, err := exec.Command("go", append([]string{"tool", "pprof", "-proto", "-output", path}, parts...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("merging profiles: %w: %s", err, out)
	}
	return nil
}
