package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/cmd/demo/internal/check"
)

const (
	// The usual pause between one server's faults. A person needs time to read.
	unattendedPause = 700 * time.Millisecond
	attendedPause   = 5 * time.Second
	// faultPatience bounds the wait for a fault to fire, and for the supervisor to react.
	faultPatience = 10 * time.Second
)

// injectFaults harms a server, one fault at a time, until ctx ends. The seed
// fixes their order; when they land also depends on how fast it recovers.
func (st *stage) injectFaults(ctx context.Context, s *server, opener string, random *rand.Rand) {
	pause := unattendedPause
	if st.opts.display == displayTree {
		pause = attendedPause
	}
	n := 0
	for f := range plan(opener, random) {
		var touches int
		due := time.Now().Add(around(pause, random))
		if !poll(ctx, func() bool {
			if time.Now().Before(due) || st.paused.Load() {
				return false
			}
			var held string
			status := s.session.Status()
			touches, held = s.handling(status)
			return healthy(status) && held == "" && status.Questions == 0
		}) {
			return
		}

		st.tally.faults.Add(1)
		st.notes.add(toneFault, s.name, "fault %s: %s", f.name, f.story)
		record := check.Fault{Name: f.name, Server: s.name, Proof: f.proof, From: time.Now()}
		if n++; f.tool != "" {
			record.Proof.ID = fmt.Sprintf("%s/fault-%d", s.name, n)
			st.call(&order{server: s, patience: callPatience, id: record.Proof.ID, tool: f.tool, steps: f.steps, announce: true})
		} else if err := strike(ctx, s, f); err != nil {
			st.notes.add(toneWarn, s.name, "fault %s was called off: %v", f.name, err)
			continue
		}
		now, _ := s.handling(s.session.Status())
		record.Until, record.ByHand = time.Now(), now != touches
		st.recordFault(record)
	}
}

// strike inflicts a fault of the whole server, and heals it. The end of ctx does
// not cut short the wait for it to fire, or the checker would miss its proof.
func strike(ctx context.Context, s *server, f fault) error {
	ledger := s.chaos.Ledger()
	before := ledger.Count(f.proof)
	err := s.script(f.script)
	if err == nil && f.kills {
		err = s.kill()
	}
	if err == nil {
		firing, cancel := context.WithTimeout(context.Background(), faultPatience)
		defer cancel()
		touches, _ := s.handling(s.session.Status())
		touched := func() bool {
			now, _ := s.handling(s.session.Status())
			return now != touches
		}
		poll(firing, func() bool { return ledger.Count(f.proof) > before || touched() })
		poll(firing, func() bool { return f.until == nil || f.until(s.session.Status()) || touched() || ctx.Err() != nil })
	}
	if healErr := s.script(chaos.Script{}); err == nil {
		err = healErr
	}
	return err
}

// inflict causes a fault for the person. Unless it is a plain kill, it lasts until they heal it.
func (st *stage) inflict(s *server, f fault) {
	s.touch()
	record := check.Fault{Name: f.name, Server: s.name, Proof: f.proof, From: time.Now(), ByHand: true}
	var err error
	if f.until == nil {
		err = s.kill()
	} else if err = s.hold(f); err == nil && f.kills {
		_ = s.kill() // with no process to kill, the next start fails all the same
	}
	if err != nil {
		st.notes.add(toneWarn, s.name, "no %s: %v", f.name, err)
		return
	}
	st.tally.faults.Add(1)
	st.notes.add(toneFault, s.name, "your %s: %s", f.name, f.story)
	st.recordFault(record)
}

// heal ends a server's faults for the person.
func (st *stage) heal(s *server) {
	s.touch()
	if err := s.heal(); err != nil {
		st.notes.add(toneWarn, s.name, "not healed: %v", err)
		return
	}
	st.notes.add(toneGood, s.name, "healed by you")
}

// poll reports whether the condition came true before ctx ended.
func poll(ctx context.Context, condition func() bool) bool {
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if condition() {
			return true
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	return false
}
