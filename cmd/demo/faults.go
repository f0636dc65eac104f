package main

import (
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A fault is one way to harm a server: by a call's steps, or else by a script, a kill, or both.
type fault struct {
	name, story string
	proof       chaos.Entry // what it leaves in the ledger

	tool  string
	steps []string

	script chaos.Script
	kills  bool
	// until says when the supervisor has reacted, and the script can be healed.
	until func(messages.Status) bool
}

func recorded(name string) chaos.Entry { return chaos.Entry{Kind: chaos.Fault, Detail: name} }

// The faults that a person can cause too.
var (
	kill = fault{
		name: "kill", story: "SIGKILL, with no warning",
		kills: true, proof: chaos.Entry{Kind: chaos.Start},
	}
	freeze = fault{
		name: "freeze", story: "alive, but silent",
		script: chaos.Script{Frozen: true}, proof: recorded("frozen"),
		until: func(s messages.Status) bool { return s.State != messages.Ready },
	}
	crashLoop = fault{
		name: "crash-loop", story: "killed, and every start fails",
		script: chaos.Script{FailStarts: chaos.UntilHealed}, kills: true, proof: recorded("fail-start"),
		until: func(s messages.Status) bool { return s.Failures > chaosPolicy.BreakerThreshold },
	}
)

var faults = []fault{
	kill, freeze, crashLoop,
	{
		name: "crash-in-write", story: "dies after a side effect, which must not repeat",
		tool: chaos.Act, steps: []string{"run", "crash"}, proof: recorded("crash"),
	},
	{
		name: "crash-in-read", story: "dies in a read, which is safe to replay",
		tool: chaos.Read, steps: []string{"run", "once crash"}, proof: recorded("crash"),
	},
	{
		name: "orphan", story: "dies while its child holds the pipes",
		tool: chaos.Act, steps: []string{"orphan"}, proof: recorded("orphan"),
	},
	{
		name: "noise", story: "text, escape codes and logs on stdout",
		tool: chaos.Act, steps: []string{"json-log", "null-error", "stdout \x1b[2J\x1b[31mnot JSON\a"}, proof: recorded("json-log"),
	},
	{
		name: "oversized", story: "a reply of four times the limit",
		tool: chaos.Act, steps: []string{"big 1MiB last"}, proof: recorded("big"),
	},
	{
		name: "extra-replies", story: "a stray reply, then the real one twice",
		tool: chaos.Act, steps: []string{"stray", "duplicate"}, proof: recorded("stray"),
	},
	{
		name: "stderr-flood", story: "2 MiB on stderr",
		tool: chaos.Act, steps: []string{"stderr-flood 2MiB"}, proof: recorded("stderr-flood"),
	},
	{
		name: "error", story: "a JSON-RPC error, which the breaker ignores",
		tool: chaos.Act, steps: []string{"error -32603"}, proof: recorded("error"),
	},
}

// openers are dealt first, one to each server, so that every seed shows backoff,
// the breaker, a probe and a lost call in its first seconds.
var openers = []string{crashLoop.name, freeze.name, kill.name, "crash-in-write"}

// plan returns a server's endless series of faults: the opener, then every fault in shuffled rounds.
func plan(opener string, random *rand.Rand) iter.Seq[fault] {
	return func(yield func(fault) bool) {
		if !yield(faults[slices.IndexFunc(faults, func(f fault) bool { return f.name == opener })]) {
			return
		}
		for {
			for _, i := range random.Perm(len(faults)) {
				if !yield(faults[i]) {
					return
				}
			}
		}
	}
}
