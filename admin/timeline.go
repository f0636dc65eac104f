package admin

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/overview"
	"github.com/mcpvisor/mcpvisor/messages"
)

const eventsPerServer, shownEvents = 50, 200

func (p *past) note(event messages.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := event.From()
	if _, missed := event.(*messages.EventsDropped); missed {
		for _, r := range p.servers {
			clear(r.away) // or a key whose end was missed would stay for good
		}
	}
	r := p.of(from.Server)
	entry := r.read(event)
	if entry.What == "" {
		return
	}
	entry.Time, entry.Server, entry.Key, entry.Count = from.Time, from.Server, from.Key, 1
	for i, last := range slices.Backward(r.events) {
		if last.Key == entry.Key {
			if last.What == entry.What {
				entry.Count, r.events = last.Count+1, slices.Delete(r.events, i, i+1)
			}
			break
		}
	}
	push(&r.events, entry, eventsPerServer)
}

// read returns an event's entry, which is empty for what is routine.
func (r *record) read(event messages.Event) overview.Event {
	entry := func(health overview.Health, what, why string) overview.Event {
		return overview.Event{Health: health, What: what, Why: why}
	}
	switch e := event.(type) {
	case *messages.StateChanged:
		return entry(r.readState(e))
	case *messages.BreakerChanged:
		switch e.Breaker {
		case messages.BreakerOpen:
			return entry(overview.Failing, "breaker opened", "")
		case messages.BreakerClosed:
			return entry(overview.Healthy, "breaker closed", "")
		}
	case *messages.Retired:
		if e.Reason == messages.Dead || e.Reason == messages.TooLarge || e.Reason == messages.TooOld {
			return entry(overview.Changing, "retired", string(e.Reason))
		}
	case *messages.CallReplayed:
		return entry(overview.Changing, "call replayed", line(e.Method+" "+e.Name, shortText))
	case *messages.ListFailed:
		return entry(overview.Degraded, "listing failed", explain(e.Err, shortText))
	case *messages.Panicked:
		return entry(overview.Failing, "panic recovered", line(e.Err.Value, shortText))
	case *messages.EventsDropped:
		return entry(overview.Degraded, "events missed", fmt.Sprint(e.Count, " came too fast to be kept"))
	}
	return overview.Event{}
}

// readState leaves out the starts and stops of keys' sessions, which come by the thousand.
func (r *record) readState(e *messages.StateChanged) (health overview.Health, what, why string) {
	_, wasAway := r.away[e.Key]
	switch e.State {
	case messages.Down:
		r.away[e.Key] = true
		r.crashes++
		return overview.Failing, "went down", explain(e.Err, shortText)
	case messages.NeedsLogin:
		r.away[e.Key] = true
		return overview.Failing, "needs a login", explain(e.Err, shortText)
	case messages.Draining:
		r.away[e.Key] = false
	case messages.Idle, messages.Closed:
		delete(r.away, e.Key)
	case messages.Ready:
		if delete(r.away, e.Key); wasAway {
			return overview.Healthy, "restarted", fmt.Sprint("generation ", e.Generation)
		} else if e.Key == "" {
			return overview.Healthy, "started", fmt.Sprint("generation ", e.Generation)
		}
	}
	return "", "", ""
}

// timeline returns the latest events, newest first, and when the last step ended.
func (p *past) timeline() ([]overview.Event, time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	events := []overview.Event{}
	for _, server := range slices.Sorted(maps.Keys(p.servers)) {
		events = append(events, p.servers[server].events...)
	}
	slices.Reverse(events)
	slices.SortStableFunc(events, func(a, b overview.Event) int { return b.Time.Compare(a.Time) })
	return events[:min(len(events), shownEvents)], p.sampled
}
