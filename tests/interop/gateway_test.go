//go:build interop && unix

package interop

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpvisor/mcpvisor/messages"
)

const mayHaveRun, didNotRun = string(messages.Unknown), string(messages.NotSent)

// Each client has one connection for the whole visit, which it reports the loss of.
func TestOfficialClientsWorkThroughTheGatewayWhileServersAreKilled(t *testing.T) {
	for _, c := range []struct {
		name, protocol string
		puppet         puppet
	}{
		{"TypeScript", legacy, typeScriptClient},
		{"TypeScript", modern, typeScriptClient},
		{"go-sdk", legacy, goClient},
		{"go-sdk", modern, goClient},
	} {
		for _, transport := range []string{"stdio", "HTTP"} {
			t.Run(c.name+" "+c.protocol+" "+transport, func(t *testing.T) {
				v := startVisit(t, c.puppet, c.protocol, transport == "HTTP")
				v.everyServerAnswers()
				v.progressArrivesInOrder()
				v.listChangesArrive()
				v.killedCallIsRepeatedOnlyIfSafe()
				v.killedLegacyQuestionMayHaveRun()
				v.modernQuestionOutlivesItsServer()
				v.callToAServerThatIsDownDidNotRun()
				v.everyServerAnswers()
			})
		}
	}
}

func (v *visit) everyServerAnswers() {
	for _, s := range behind {
		v.begin(s, s.plain)
		v.ends("", s.plain.want)
		if !v.lists(s, s.plain.tool) {
			v.t.Fatalf("%s of %s is not listed", s.plain.tool, s.name)
		}
	}
}

func (v *visit) progressArrivesInOrder() {
	v.begin(conformance, exchange{tool: "test_tool_with_progress"})
	// The TypeScript client drops a report that it reads together with the result, as it may the last.
	for _, want := range []float64{0, 50} {
		if got := v.next("progress").Progress; got != want {
			v.t.Fatalf("progress is %v, want %v", got, want)
		}
	}
	v.ends("", "")
}

// The server adds a tool, which its successor does not have.
func (v *visit) listChangesArrive() {
	const added = "__transient_tool_for_list_changed"
	v.forget("changed")
	v.begin(conformance, exchange{tool: "test_trigger_tool_change"})
	v.ends("", "published")
	for v.next("changed"); !v.lists(conformance, added); {
		v.next("changed")
	}
	v.forget("changed")
	v.kill(conformance)
	for v.next("changed"); v.lists(conformance, added); {
		v.next("changed")
	}
}

func (v *visit) killedCallIsRepeatedOnlyIfSafe() {
	killDuring := func(tool string, seconds int) (runs func() int) {
		ledger := filepath.Join(v.dir, tool)
		v.begin(python, exchange{tool: tool, args: object{"steps": 1, "seconds": seconds, "ledger": ledger}})
		for began := false; !began; {
			began = v.next("progress").Progress == 1 // any other is an earlier call's
		}
		v.kill(python)
		return func() int {
			lines, err := os.ReadFile(ledger)
			must(v.t, err)
			return strings.Count(string(lines), "\n")
		}
	}
	unsafe := killDuring("count", 60)
	v.ends(mayHaveRun, "The call may have run")
	safe := killDuring("count_idempotently", 2)
	v.ends("", "Counted to 1")
	if unsafe() != 1 || safe() != 2 {
		v.t.Fatalf("the unsafe call ran %d times and the safe one %d, want 1 and 2", unsafe(), safe())
	}
}

func (v *visit) killedLegacyQuestionMayHaveRun() {
	v.begin(everything[0], legacyForm)
	v.next("question")
	v.kill(everything[0])
	v.orders <- order{Answer: object{"name": "Late"}} // nothing can withdraw a modern client's question
	v.ends(mayHaveRun, "The call may have run")
	v.begin(everything[0], legacyForm)
	v.answer(object{"name": "Ada"})
	v.ends("", legacyForm.want)
}

func (v *visit) modernQuestionOutlivesItsServer() {
	v.begin(conformance, modernForm)
	v.answer(object{"name": "Ada"})
	v.next("question")
	v.kill(conformance)
	v.orders <- order{Answer: object{"color": "green"}}
	v.ends("", modernForm.want)
}

func (v *visit) callToAServerThatIsDownDidNotRun() {
	down := v.pidFile(conformance) + ".down"
	must(v.t, os.WriteFile(down, nil, 0o600))
	v.kill(conformance)
	v.begin(conformance, conformance.plain)
	v.ends(didNotRun, "The call was not sent, so it did not run")
	must(v.t, os.Remove(down))
	v.until("the server is back", func() bool {
		v.begin(conformance, conformance.plain)
		return verdictOf(v.next("result").Result) != didNotRun
	})
}
