package telemetry

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/mcpvisor/mcpvisor/internal/guard"
)

// backlog is how many jobs may wait in a lane. More are dropped.
const backlog = 16384

// A lane runs one kind of the host's code on a few goroutines, so that code
// which blocks holds up only its own kind, and holds only so much memory.
type lane struct {
	jobs     chan func()
	stop     chan struct{}
	running  sync.WaitGroup
	dropped  atomic.Int64
	panicked sync.Once
}

// newLane tells onPanic of the first panic only, since every call may cause the same.
func newLane(onPanic func(error)) *lane {
	l := &lane{jobs: make(chan func(), backlog), stop: make(chan struct{})}
	for range min(runtime.GOMAXPROCS(0), 8) {
		l.running.Go(func() { l.run(onPanic) })
	}
	return l
}

func (l *lane) run(onPanic func(error)) {
	for {
		select {
		case job := <-l.jobs:
			if err := guard.Do(func() error { job(); return nil }); err != nil {
				l.dropped.Add(1)
				l.panicked.Do(func() { onPanic(err) })
			}
		case <-l.stop:
			if len(l.jobs) == 0 {
				return
			}
		}
	}
}

// add reports whether there was room for the job.
func (l *lane) add(job func()) bool {
	select {
	case l.jobs <- job:
		return true
	default:
		l.dropped.Add(1)
		return false
	}
}

// close waits for the jobs that have been added.
func (l *lane) close() {
	if l != nil {
		close(l.stop)
		l.running.Wait()
	}
}
