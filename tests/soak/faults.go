//go:build linux

package main

import (
	"context"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A fault harms a server for about d, heals it, and reports whether it was seen to take effect.
type fault struct {
	name    string
	sockets bool // it needs a proxy
	do      func(s *server, ctx context.Context, d time.Duration) (fired bool)
}

var faults = [...]fault{
	{"SIGKILL", false, (*server).kill},
	{"SIGSTOP", false, (*server).suspend},
	{"cut", true, (*server).cut},
	{"stall", true, (*server).stall},
}

// longestFault outlasts a call's timeout and the probe after it. It stays under
// the 5 s after which a legacy server's late question is known to go astray.
const longestFault = 3 * time.Second

// inject takes the faults in turn until ctx ends, and returns when all are
// healed. A server suffers one at a time.
func (s *soak) inject(ctx context.Context, dice *rand.Rand) {
	var open sync.WaitGroup
	defer open.Wait()
	for turn := 0; pause(ctx, time.Duration(float64(time.Second)/s.faultRate)); turn++ {
		kind := turn % len(faults)
		d := time.Duration(dice.Int64N(int64(longestFault)))
		for _, i := range dice.Perm(len(s.fleet.servers)) {
			victim := s.fleet.servers[i]
			if victim.healthy || faults[kind].sockets && victim.proxy == nil || victim.troubled.Swap(true) {
				continue
			}
			open.Go(func() {
				defer victim.troubled.Store(false)
				if faults[kind].do(victim, ctx, d) {
					s.figures.fired[kind].Add(1)
				}
				pause(ctx, 100*time.Millisecond) // for what was held up to drain
			})
			break
		}
	}
}

// hold returns a handle of the server's process, or nil if it has none now. The
// handle is taken before the check, so no signal can reach a stranger with a reused id.
func (s *server) hold() *os.Process {
	pid := s.pid()
	if pid == 0 {
		return nil
	}
	p, err := os.FindProcess(pid)
	if err != nil {
		return nil
	}
	if info := inspect(pid); info.parent != os.Getpid() || !strings.Contains(info.command, s.dir+"\x00") {
		_ = p.Release()
		return nil
	}
	return p
}

// strike sends a signal, and reports whether the process then reached one of the states.
func strike(p *os.Process, signal syscall.Signal, states string) bool {
	if p.Signal(signal) != nil {
		return false
	}
	for range 200 {
		if strings.Contains(states, inspect(p.Pid).state) {
			return true
		}
		time.Sleep(5 * time.Millisecond)
	}
	return false
}

// awaitCall aims a sudden fault, by waiting a little for a call to be in flight.
func (s *server) awaitCall(ctx context.Context) {
	for range 200 {
		if s.session.Status().InFlight > 0 || !pause(ctx, 2*time.Millisecond) {
			return
		}
	}
}

func (s *server) kill(ctx context.Context, _ time.Duration) bool {
	s.awaitCall(ctx)
	p := s.hold()
	if p == nil {
		return false
	}
	defer func() { _ = p.Release() }()
	if !strike(p, syscall.SIGKILL, zombie+gone) {
		return false
	}
	s.killed = append(s.killed, p.Pid)
	return true
}

func (s *server) suspend(ctx context.Context, d time.Duration) bool {
	p := s.hold()
	if p == nil {
		return false
	}
	defer func() { _ = p.Release() }()
	fired := strike(p, syscall.SIGSTOP, stopped)
	pause(ctx, d)
	_ = p.Signal(syscall.SIGCONT) // The supervisor may have replaced it.
	return fired
}

func (s *server) cut(ctx context.Context, _ time.Duration) bool {
	s.awaitCall(ctx)
	return s.proxy.cut() > 0
}

func (s *server) stall(ctx context.Context, d time.Duration) bool {
	resume := s.proxy.stall()
	pause(ctx, d)
	return resume() > 0
}
