package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/cmd/demo/internal/check"
)

// How long a call may take, with all its waiting.
const (
	callPatience   = 3 * time.Second
	personPatience = 2 * time.Minute
)

// An order tells a requester to make one call. Once sent, it is the requester's.
type order struct {
	server   *server
	patience time.Duration
	id       string // if empty, the requester makes one up

	// An order with no tool is for a listing or a ping.
	tool    string
	steps   []string
	reports int // of progress, among the steps
	list    bool

	announce bool                // the result is worth a note
	done     chan<- check.Result // if set, it has room for the result
	cancel   context.CancelFunc
}

// trialOrder returns the simplest call that shows a server to be working.
// Nothing but a chaos server is ever given a tool to call.
func trialOrder(s *server) *order {
	o := &order{server: s, patience: callPatience}
	if !s.foreign() {
		o.tool = chaos.Act
	}
	return o
}

// everydayOrder returns a call of the ordinary load, which carries no fault.
func everydayOrder(s *server, random *rand.Rand) *order {
	o := trialOrder(s)
	if s.foreign() {
		o.list = random.IntN(20) == 0
		return o
	}
	o.tool = []string{chaos.Act, chaos.Act, chaos.Read, chaos.Put}[random.IntN(4)]
	// The side effect comes first, so that a fault often lands between it and the reply.
	switch n := random.IntN(20); {
	case n == 0:
		o.steps = []string{"run", "ask-url"}
	case n < 3:
		o.steps = []string{"run", "ask"}
	case n < 6:
		o.steps, o.reports = []string{"run", "progress 3 " + (s.work / 3).String()}, 3
	default:
		o.steps = []string{"run", "sleep " + s.work.String()}
	}
	return o
}

// around returns between a half and one and a half times d.
func around(d time.Duration, random *rand.Rand) time.Duration {
	return d/2 + time.Duration(random.Int64N(int64(d)))
}
