package supervisor

import "container/list"

// A line decides when each request goes to the server: first come, first
// served, as slots and company allow.
type line struct {
	slots int
	// unlinked says that the session's questions do not name their call. Only
	// keeping requesters apart then tells whom a question is for.
	unlinked bool
	// replays is how often a call may be replayed.
	replays int

	queue  list.List
	flying map[*call]struct{}
	// abandoned counts, by asker, the calls that nobody waits for and that the
	// server may still ask about.
	abandoned map[*requester]int
	// aging says that the alarm which young calls share is set.
	aging bool
}

// join puts a call at its place by order of arrival.
func (l *line) join(c *call) {
	c.waitIn(&l.queue)
	if before := c.place.Prev(); before == nil || before.Value.(*call).number < c.number {
		return
	}
	// It has been here before, so its place is near the front.
	next := l.queue.Front()
	for next != c.place && next.Value.(*call).number <= c.number {
		next = next.Next()
	}
	l.queue.MoveBefore(c.place, next)
}

// next returns the call that may go now, or nil.
func (l *line) next() *call {
	if l.queue.Len() == 0 || len(l.flying) >= l.slots {
		return nil
	}
	c := l.queue.Front().Value.(*call)
	for other := range l.flying {
		if !l.mayOverlap(c, other) {
			return nil
		}
		break // they all overlap each other, so one speaks for all
	}
	if l.waitsOutAbandoned(c) {
		return nil
	}
	return c
}

// waitsOutAbandoned reports whether c could be asked about somebody else's abandoned call.
func (l *line) waitsOutAbandoned(c *call) bool {
	if asker := c.asker(); l.unlinked && asker != nil {
		for other := range l.abandoned {
			if other != asker {
				return true
			}
		}
	}
	return false
}

func (l *line) mayOverlap(a, b *call) bool {
	if l.unlinked && a.asker() != b.asker() {
		return false
	}
	// Any call that lost its connection may be what killed the server. So replays
	// keep away from fresh calls, and one that is lost again, or is on its last
	// chance, goes alone.
	return a.losses == b.losses && (a.losses == 0 || (a.losses == 1 && l.replays > 1))
}

// wouldDeadlock reports whether c, made from inside a question of parent, could
// only go once parent has ended.
func (l *line) wouldDeadlock(c, parent *call) bool {
	if _, holdsSlot := l.flying[parent]; !holdsSlot {
		return false
	}
	if !l.mayOverlap(c, parent) {
		return true
	}
	for other := range l.flying {
		if len(other.questions) == 0 {
			return false // it will free its slot by itself
		}
	}
	return len(l.flying) >= l.slots
}

func (l *line) countAbandoned(c *call, change int) {
	if l.abandoned[c.asker()] += change; l.abandoned[c.asker()] == 0 {
		delete(l.abandoned, c.asker())
	}
}
