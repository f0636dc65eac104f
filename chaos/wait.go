package chaos

import (
	"context"
	"sync"
	"time"
)

// Everything in an incarnation waits on channels or a sync.Cond, never on a
// mutex that is held for long, because only then can synctest time advance.

func wait[T any](ctx context.Context, ready <-chan T) error {
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	return wait(ctx, time.After(d))
}

// A gate is open until it has been shut more often than opened.
type gate struct {
	mu     sync.Mutex
	shuts  int
	opened chan struct{} // nil while open
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shuts++; g.shuts == 1 {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shuts--; g.shuts == 0 {
		close(g.opened)
		g.opened = nil
	}
}

// pass waits while the gate is shut. An open gate does not consult ctx.
func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return nil
	}
	return wait(ctx, opened)
}
