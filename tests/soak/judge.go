//go:build linux

package main

import (
	"strings"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// maxAttempts is a call and the default number of replays.
const maxAttempts = 3

// evidence is what the host and one server each recorded.
type evidence struct {
	server   string
	healthy  bool
	issued   int
	killed   []int // process ids
	outcomes []outcome
	ledger   []chaos.Entry
}

// A trace is what a server did for one call.
type trace struct {
	requests, runs int
	refused        bool // it answered with an error
}

// A tally adds up what the evidence shows.
type tally struct {
	issued, reached, healthy int
	endings                  [garbled + 1]int
	// Of the calls that ended unknown: those that had run, and those that never arrived.
	unknownRan, unknownUnseen int
	replayed, answers, starts int
	latest                    time.Duration
}

// judge holds one server's calls to the promises.
func (e evidence) judge(slack time.Duration, found *findings, t *tally) {
	traces, starts := e.readLedger(found, t)
	results := make([]int, e.issued)
	for _, o := range e.outcomes {
		if results[o.Number]++; results[o.Number] > 1 {
			found.add(answeredTwice, "%s: call %s", e.server, o.id())
			continue
		}
		tr := traces[o.id()]
		delete(traces, o.id())
		for _, broken := range o.violations(tr, e.healthy, slack) {
			found.add(broken, "%s: call %s: the host has %+v, the server %+v", e.server, o.id(), o, tr)
		}
		t.count(o, tr, e.healthy)
	}
	for number, n := range results {
		if n == 0 {
			found.add(lost, "%s: call number %d never ended", e.server, number)
		}
	}
	for id := range traces {
		found.add(lost, "%s: the server got call %s, of which the host has no result", e.server, id)
	}

	if e.healthy && len(starts) != 1 {
		found.add(disturbed, "%s started %d times", e.server, len(starts))
	}
	if len(starts) > 0 && len(e.killed) > 0 && starts[len(starts)-1] == e.killed[len(e.killed)-1] {
		found.add(noRecovery, "%s did not start after its last SIGKILL", e.server)
	}
	t.issued += e.issued
	t.starts += len(starts)
}

// readLedger returns each call's trace and each incarnation's process id. On
// the way it checks that each answer is signed by the requester of its call.
func (e evidence) readLedger(found *findings, t *tally) (traces map[string]trace, starts []int) {
	traces = map[string]trace{}
	for _, entry := range e.ledger {
		tr := traces[entry.ID]
		switch {
		case entry.Kind == chaos.Start:
			starts = append(starts, entry.PID)
			continue
		case entry.ID == "":
			continue
		case entry.Kind == chaos.Request:
			tr.requests++
		case entry.Kind == chaos.Run:
			tr.runs++
		case entry.Kind == chaos.Fault && entry.Detail == "error":
			tr.refused = true
		case entry.Kind == chaos.Answer && entry.Action == "accept":
			if t.answers++; !strings.HasPrefix(entry.ID, entry.Detail+"-") {
				found.add(misrouted, "%s: %s answered a question of call %s", e.server, entry.Detail, entry.ID)
			}
		}
		traces[entry.ID] = tr
	}
	return traces, starts
}

func (o outcome) violations(tr trace, healthy bool, slack time.Duration) (broken []violation) {
	check := func(v violation, happened bool) {
		if happened {
			broken = append(broken, v)
		}
	}
	check(repeated, tr.runs > 1 && !o.Repeatable || tr.runs > maxAttempts)
	check(falseNotSent, o.Ending == notSent && tr.requests+tr.runs > 0)
	check(falseResult, o.Ending == garbled || o.Ending == succeeded && tr.runs == 0 || o.Ending == answered && !tr.refused)
	check(overrun, o.Late > slack)
	check(disturbed, healthy && o.Ending != succeeded)
	return broken
}

func (t *tally) count(o outcome, tr trace, healthy bool) {
	add := func(n *int, happened bool) {
		if happened {
			*n++
		}
	}
	t.endings[o.Ending]++
	t.latest = max(t.latest, o.Late)
	add(&t.reached, tr.requests > 0)
	add(&t.healthy, healthy)
	add(&t.replayed, tr.runs > 1)
	add(&t.unknownRan, o.Ending == unknown && tr.runs > 0)
	add(&t.unknownUnseen, o.Ending == unknown && tr.requests == 0)
}
