package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
)

type tone int

const (
	tonePlain tone = iota
	toneGood
	toneWarn
	toneBad
	toneFault
)

// A note is one line of the run's story. Its text is safe to print.
type note struct {
	at           time.Duration
	tone         tone
	server, text string
}

// notes is the queue to the display. When that falls behind, new notes are lost.
type notes struct {
	since time.Time
	queue chan note
}

const maxNoteBytes = 240

func newNotes() *notes { return &notes{since: time.Now(), queue: make(chan note, 1024)} }

func (n *notes) add(t tone, server, format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if len(line) > maxNoteBytes {
		line = text.Head(line, maxNoteBytes) + "..."
	}
	select {
	case n.queue <- note{time.Since(n.since), t, text.Line(server), text.Line(line)}:
	default:
	}
}

// printNotes prints plain lines, and calls broken if it cannot. The function
// that it returns prints the rest, and is for when no more can be added.
func printNotes(n *notes, w io.Writer, broken func()) (flush func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for note := range n.queue {
			if _, err := fmt.Fprintf(w, "%6.2fs  %-8s  %s\n", note.at.Seconds(), note.server, note.text); err != nil {
				broken()
			}
		}
	}()
	return func() {
		close(n.queue)
		<-done
	}
}

// A tally counts as the run goes.
type tally struct {
	faults atomic.Int64 // that were begun: only the checker says which fired

	replays, silences, openings atomic.Int64
}

// observe turns the supervisor's events into notes and counts.
func (st *stage) observe(event messages.Event) {
	server := event.From().Server
	switch e := event.(type) {
	case *messages.StateChanged:
		st.observeState(e)
	case *messages.BreakerChanged:
		if e.Breaker == messages.BreakerOpen {
			st.tally.openings.Add(1)
		}
		st.notes.add(breakerTones[e.Breaker], server, "breaker %s", e.Breaker)
	case *messages.CallReplayed:
		st.tally.replays.Add(1)
		st.notes.add(tonePlain, server, "replaying %s, which is safe to repeat", strings.TrimSpace(e.Method+" "+e.Name))
	case *messages.ListFailed:
		st.notes.add(toneWarn, server, "listing %s failed: %v", e.List, e.Err)
	case *messages.Panicked:
		st.notes.add(toneBad, server, "%v", e.Err)
	case *messages.EventsDropped:
		st.notes.add(toneWarn, server, "%d events were dropped", e.Count)
	}
}

var breakerTones = map[messages.Breaker]tone{
	messages.BreakerClosed: toneGood, messages.BreakerHalfOpen: toneWarn, messages.BreakerOpen: toneBad,
}

func (st *stage) observeState(e *messages.StateChanged) {
	switch e.State {
	case messages.Ready:
		st.notes.add(toneGood, e.Server, "ready, generation %d", e.Generation)
	case messages.Down:
		when := "now"
		if e.RetryIn > 0 {
			when = "in " + e.RetryIn.Round(time.Millisecond).String()
		}
		why := fmt.Sprint(e.Err)
		if exit, ok := errors.AsType[*messages.ExitError](e.Err); ok {
			why = exit.Status // the tail of stderr is too long for a line
		} else if errors.Is(e.Err, messages.ErrUnresponsive) {
			st.tally.silences.Add(1)
			why = "silent through a probe"
		}
		st.notes.add(toneBad, e.Server, "down, restarting %s: %s", when, why)
	}
}
