package main

import (
	"slices"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// A census knows the processes that a run has started. It strikes each one off
// soon after its end, so that a reused pid is not taken for a survivor. It
// belongs to one goroutine at a time.
type census struct {
	present map[int]bool
}

// take adds the processes that the servers' ledgers and the supervisor know of.
func (c *census) take(servers []*server) {
	for _, s := range servers {
		c.add(s.session.Status().PID)
		if s.foreign() {
			continue
		}
		for _, e := range s.chaos.Ledger().Find(chaos.Entry{Kind: chaos.Start}) {
			c.add(e.PID)
		}
		for _, e := range s.chaos.Ledger().Find(chaos.Entry{Kind: chaos.Child}) {
			c.add(e.ChildPID)
		}
	}
	for pid, present := range c.present {
		c.present[pid] = present && exists(pid)
	}
}

func (c *census) add(pid int) {
	if c.present == nil {
		c.present = map[int]bool{}
	}
	if _, known := c.present[pid]; !known && pid > 0 {
		c.present[pid] = true
	}
}

func (c *census) survivors() (pids []int) {
	for pid, present := range c.present {
		if present && survives(pid) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}
