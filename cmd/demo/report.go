package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/mcpvisor/mcpvisor/cmd/demo/internal/check"
	"github.com/mcpvisor/mcpvisor/messages"
)

type report struct {
	Seed    int64   `json:"seed"`
	Seconds float64 `json:"seconds"` // of load

	Calls     int `json:"calls"`
	Succeeded int `json:"succeeded"`
	// The failed calls, by delivery.
	NotSent  int `json:"notSent"`
	Unknown  int `json:"unknown"`
	Answered int `json:"answered"`

	Faults          int            `json:"faults"` // that really fired
	FaultsByName    map[string]int `json:"faultsByName"`
	Restarts        int            `json:"restarts"`
	Replays         int64          `json:"replays"`
	FailedProbes    int64          `json:"failedProbes"`
	BreakerOpenings int64          `json:"breakerOpenings"`
	Questions       int            `json:"questions"`
	Progress        int            `json:"progress"`

	Violations int             `json:"violations"`
	Checks     []check.Finding `json:"checks"`
}

func newReport(e check.Evidence, t *tally) *report {
	verdict := check.Judge(e)
	r := &report{
		Calls: len(e.Calls), Questions: len(e.Questions), Progress: len(e.Reports),
		Replays: t.replays.Load(), FailedProbes: t.silences.Load(), BreakerOpenings: t.openings.Load(),
		FaultsByName: verdict.Fired, Checks: verdict.Findings,
	}
	for _, result := range e.Results {
		switch {
		case !result.Failed:
			r.Succeeded++
		case result.Delivery == messages.NotSent:
			r.NotSent++
		case result.Delivery == messages.Answered:
			r.Answered++
		default:
			r.Unknown++
		}
	}
	for _, n := range verdict.Fired {
		r.Faults += n
	}
	for _, f := range verdict.Findings {
		r.Violations += len(f.Violations)
	}
	return r
}

// maxShown bounds the violations of one promise that the plain report spells out.
const maxShown = 5

func (r *report) write(w io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	var b strings.Builder
	count := func(name string, n int, detail string) {
		line := fmt.Sprintf("  %-10s%7d ", name, n)
		for word := range strings.FieldsSeq(detail) {
			if len(line)+len(word) >= 79 {
				fmt.Fprintln(&b, line)
				line = strings.Repeat(" ", 20)
			}
			line += " " + word
		}
		fmt.Fprintln(&b, strings.TrimRight(line, " "))
	}
	var fired []string
	for _, name := range slices.Sorted(maps.Keys(r.FaultsByName)) {
		fired = append(fired, fmt.Sprintf("%s=%d", name, r.FaultsByName[name]))
	}
	fmt.Fprintf(&b, "\nReport: seed %d, %.1f s\n", r.Seed, r.Seconds)
	count("calls", r.Calls, fmt.Sprintf("%d succeeded, %d not sent, %d unknown, %d answered", r.Succeeded, r.NotSent, r.Unknown, r.Answered))
	count("faults", r.Faults, strings.Join(fired, " "))
	count("restarts", r.Restarts, fmt.Sprintf("failed probes: %d, breaker openings: %d, replays: %d", r.FailedProbes, r.BreakerOpenings, r.Replays))
	count("questions", r.Questions, fmt.Sprintf("and %d progress reports", r.Progress))

	fmt.Fprint(&b, "\nChecked against the servers' ledgers\n")
	for _, f := range r.Checks {
		mark := "ok"
		if len(f.Violations) > 0 {
			mark = "BROKEN"
		} else if f.Checked == 0 {
			mark = "untested"
		}
		fmt.Fprintf(&b, "  %-10s%7d  %s\n", mark, f.Checked, f.Promise)
		for _, v := range f.Violations[:min(len(f.Violations), maxShown)] {
			fmt.Fprintf(&b, "      %s\n", v)
		}
		if more := len(f.Violations) - maxShown; more > 0 {
			fmt.Fprintf(&b, "      and %d more\n", more)
		}
	}
	fmt.Fprintf(&b, "\nviolations: %d\n", r.Violations)
	_, err := io.WriteString(w, b.String())
	return err
}
