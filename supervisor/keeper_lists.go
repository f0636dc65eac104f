package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

const (
	// freshListWait is how long a reader waits for a fetch when there is an older listing to give it.
	freshListWait = 2 * time.Second
	// coalesceChanges is how long a fetch waits after list_changed, for the rest of the burst.
	coalesceChanges = 100 * time.Millisecond
	// A fetch that failed is tried again after a delay that doubles between these.
	minRelist, maxRelist = time.Second, time.Minute
)

// A listState is one listing that somebody has asked for. Tools always count as asked for.
type listState struct {
	good        *protocol.Listing // the last one
	offered     *protocol.Listing // and what readers get of it
	provisional bool              // it is from the cache, or from an earlier setup
	fetchedAt   time.Time
	err         error // of the last fetch
	outdated    bool  // since the last fetch began

	// At most one fetch runs. They are numbered, so that a call can wait for one that began after it came.
	begun    uint64
	fetching bool
	alarm    *time.Timer // for the next, if one is due
	delay    time.Duration
}

func (l *listState) fresh() bool {
	return l.good != nil && l.err == nil && !l.outdated && (!l.good.Expires || time.Since(l.fetchedAt) < l.good.TTL)
}

func (l *listState) status() messages.ListStatus {
	if l.good == nil {
		return messages.ListStatus{Err: l.err}
	}
	return messages.ListStatus{Items: len(l.offered.Items), Withheld: slices.Clone(l.offered.Withheld), Err: l.err}
}

func (l *listState) stopAlarm() {
	if l.alarm != nil {
		l.alarm.Stop()
		l.alarm = nil
	}
}

// hasListing reports whether there is a listing to give a reader. A provisional
// one will do only while the server is not being started.
func (k *keeper) hasListing(list messages.List) bool {
	l := k.lists[list]
	return l != nil && l.good != nil && (!l.provisional || k.state == messages.Idle)
}

// read gives a call a listing, now if it can.
func (k *keeper) read(c *call) {
	l := k.lists[c.list]
	if l == nil {
		l = new(listState)
		k.lists[c.list] = l
	}
	switch ready := k.state == messages.Ready; {
	case k.hasListing(c.list) && (!ready || (l.fresh() && !l.fetching)):
		k.serve(c)
	case ready && l.fetching && !l.outdated:
		c.needs = map[messages.List]uint64{c.list: l.begun}
		c.waitIn(&k.readers)
	case ready:
		k.awaitFetch(c, c.list)
	case k.state == messages.NeedsLogin:
		k.fail(c, k.lastErr)
	case k.health.Breaker() == messages.BreakerOpen:
		k.fail(c, k.breakerError())
	default:
		c.waitIn(&k.parked)
	}
}

func (k *keeper) serve(c *call) {
	k.settle(c, outcome{listing: k.lists[c.list].offered, shelf: k.handle.tools.Load(), exact: c.relay != nil})
}

func (k *keeper) refresh(c *call) { k.awaitFetch(c, slices.Collect(maps.Keys(k.lists))...) }

func (k *keeper) awaitFetch(c *call, lists ...messages.List) {
	c.needs = map[messages.List]uint64{}
	c.waitIn(&k.readers)
	for _, list := range lists {
		c.needs[list] = k.lists[list].begun + 1
		k.fetch(list)
	}
}

func (k *keeper) fetch(list messages.List) {
	if l := k.lists[list]; !l.fetching {
		l.stopAlarm()
		l.begun, l.fetching, l.outdated = l.begun+1, true, false
		k.actor.Send(k.session.pid, &mail.Refresh{List: list})
	}
}

func (k *keeper) fetchLater(list messages.List, delay time.Duration) {
	if l := k.lists[list]; l.alarm == nil && !l.fetching {
		l.alarm = time.AfterFunc(delay, func() { k.post(&listDue{list: list}) })
	}
}

func (k *keeper) fetchIfDue(list messages.List) {
	if k.lists[list].alarm != nil && k.state == messages.Ready {
		k.fetch(list)
	}
}

func (k *keeper) listChanged(list messages.List) {
	if l := k.lists[list]; l != nil {
		l.outdated = true
		l.stopAlarm()
		k.fetchLater(list, coalesceChanges)
	}
}

// relist takes a new session's first listing. The others wait for a reader,
// so that one which kills the server does not do so at every start.
func (k *keeper) relist(tools *mail.Listed) {
	for list, l := range k.lists {
		l.stopAlarm()
		l.outdated = list != messages.Tools
	}
	k.record(tools)
}

func (k *keeper) listed(m *mail.Listed) {
	l := k.lists[m.List]
	if !l.fetching {
		return // it was dropped
	}
	l.fetching = false
	k.record(m)
	for _, c := range waiting(&k.readers) {
		switch need, waits := c.needs[m.List]; {
		case !waits:
		case need > l.begun || l.fetching:
			k.fetch(m.List)
		default:
			k.fetched(c, m)
		}
	}
}

func (k *keeper) record(m *mail.Listed) {
	l := k.lists[m.List]
	if l.err = m.Err; m.Err != nil {
		k.emit(&messages.ListFailed{Origin: k.origin(), List: m.List, Err: m.Err})
		l.delay = min(cmp.Or(2*l.delay, minRelist), maxRelist)
		k.fetchLater(m.List, l.delay)
		return
	}
	shelf := k.handle.tools.Load()
	k.offer(m.List, m.Listing)
	if m.List == messages.Tools && (k.handle.tools.Load() != shelf || time.Since(k.cachedAt) > k.options.CacheTTL/10) {
		k.storeCache(m.Listing)
	}
	l.provisional, l.fetchedAt, l.delay = false, time.Now(), 0
	if l.outdated {
		k.fetchLater(m.List, coalesceChanges)
	}
}

// fetched tells a call that a fetch which it waited for has ended.
func (k *keeper) fetched(c *call, m *mail.Listed) {
	delete(c.needs, m.List)
	switch {
	case c.goal == goalListing && k.hasListing(m.List):
		k.serve(c)
	case m.Err != nil && isAnswer(m.Err):
		k.fail(c, answered{fmt.Errorf("listing %s: %w", m.List, m.Err)})
	case m.Err != nil:
		c.mayHaveRun = true
		k.fail(c, fmt.Errorf("listing %s: %w", m.List, m.Err))
	case len(c.needs) == 0:
		k.settle(c, outcome{})
	}
}

// dropFetches forgets the fetches of a session that is ending. Whoever waited for one starts again.
func (k *keeper) dropFetches() {
	for _, l := range k.lists {
		l.fetching = false
		l.stopAlarm()
	}
	for _, c := range waiting(&k.readers) {
		c.mayHaveRun = true
		if c.losses++; c.losses > k.policy.MaxReplays {
			k.fail(c, cmp.Or(k.lastErr, errRestarted))
		} else {
			k.pursue(c)
		}
	}
}
