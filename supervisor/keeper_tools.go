package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// toolRules decides which of a server's tools the host is offered, and may call.
type toolRules struct {
	filter catalog.Filter
	pins   map[string]string // the description's, and over those the host's approvals
	// withdrawn holds the tools that were listed once, and are not now.
	withdrawn map[string]struct{}
}

const (
	reasonDenied    = "the server's Tools filter does not allow it"
	reasonChanged   = "its definition is not the one that was pinned: review it, and Approve its digest"
	reasonWithdrawn = "the server has withdrawn it"
)

type approve struct {
	mail.Quiet
	tool, digest string
	done         chan<- struct{}
}

func (r *toolRules) objection(tool *protocol.Item) string {
	if !r.filter.Allows(tool.Name) {
		return reasonDenied
	}
	if pin, pinned := r.pins[tool.Name]; pinned && pin != tool.Digest {
		return reasonChanged
	}
	return ""
}

// noteWithdrawn compares two listings, and keeps at most limit names.
func (r *toolRules) noteWithdrawn(before, after *protocol.Listing, limit int) {
	maps.DeleteFunc(r.withdrawn, func(name string, _ struct{}) bool { return after.Find(name) != nil })
	_, _, gone := after.Since(before)
	if len(r.withdrawn)+len(gone) > limit {
		clear(r.withdrawn)
	}
	for _, name := range gone {
		if len(name) <= maxName {
			r.withdrawn[name] = struct{}{}
		}
	}
}

// offer makes a listing the one that readers get, and announces what has changed for them.
func (k *keeper) offer(list messages.List, listing *protocol.Listing) {
	l := k.lists[list]
	before, listed := l.offered, l.good
	l.good, l.offered = listing, listing
	if list == messages.Tools {
		k.rules.noteWithdrawn(listed, listing, k.policy.MaxItems)
		l.offered = listing.Without(k.rules.objection)
	}
	added, revised, withdrawn := l.offered.Since(before)
	changed := before == nil || len(added)+len(revised)+len(withdrawn) > 0
	if list == messages.Tools && (changed || !slices.EqualFunc(before.Withheld, l.offered.Withheld, sameName)) {
		k.publishTools(l.offered)
	}
	if changed {
		k.emit(&messages.ListChanged{Origin: k.origin(), List: list, Added: added, Revised: revised, Withdrawn: withdrawn})
	}
}

func sameName(a, b messages.Withheld) bool { return a.Name == b.Name }

func (k *keeper) publishTools(offered *protocol.Listing) {
	absent := slices.Collect(maps.Keys(k.rules.withdrawn))
	for _, tool := range offered.Withheld {
		absent = append(absent, tool.Name)
	}
	k.shelve(newShelf(k.name, offered, absent))
}

func (k *keeper) shelve(s *shelf) {
	if k.handle.tools.Store(s); k.key == "" {
		k.shelved.Add(1)
	}
}

func (k *keeper) approve(m *approve) {
	k.rules.pins[m.tool] = m.digest
	if good := k.lists[messages.Tools].good; good != nil {
		k.offer(messages.Tools, good)
	}
	if k.keys.template != nil {
		k.renewTemplate()
		k.tell(k.usher, &approveKeys{m, k.handle, k.keys.template})
	}
	if k.key == "" {
		m.done <- struct{}{}
	}
}

// awaitsVetting reports whether a call of a pinned tool must wait for a listing,
// because the server has announced a change. It waits for one fetch at most.
func (k *keeper) awaitsVetting(c *call) bool {
	l := k.lists[messages.Tools]
	if _, pinned := k.rules.pins[c.name]; !pinned || c.method != "tools/call" || (!l.outdated && !l.fetching) {
		return false
	}
	if c.needs == nil {
		c.needs = map[messages.List]uint64{messages.Tools: l.begun}
		if l.outdated {
			c.needs[messages.Tools]++
		}
	}
	need := c.needs[messages.Tools]
	if need > l.begun {
		k.fetch(messages.Tools)
	}
	return need > l.begun || (need == l.begun && l.fetching)
}

// repin follows a new description. An approval stands unless that changes the same tool's pin.
func (r *toolRules) repin(before, after map[string]string) {
	maps.DeleteFunc(r.pins, func(tool, _ string) bool { return before[tool] != after[tool] })
	for tool, digest := range after {
		r.pins[tool] = cmp.Or(r.pins[tool], digest)
	}
}

// unfit returns why a call must not go to the present session, or nil.
func (k *keeper) unfit(c *call) error {
	if protocol.Continues(c.params) && !k.session.modern {
		return fmt.Errorf("%w: the server does not speak the protocol version in which it asked", messages.ErrProtocol)
	}
	if _, isTool := c.params.(*mcp.CallToolParams); !isTool {
		return protocol.Supports(k.hello, c.params)
	}
	l := k.lists[messages.Tools]
	tool := l.good.Find(c.name)
	_, pinned := k.rules.pins[c.name]
	_, withdrawn := k.rules.withdrawn[c.name]
	var reason string
	switch {
	case !k.rules.filter.Allows(c.name):
		reason = reasonDenied // since it was admitted
	case tool != nil && tool.NeedsTask:
		return fmt.Errorf("%w: the tool runs only as a task, and this client does not support tasks", messages.ErrUnsupported)
	case pinned && l.err != nil:
		reason = "it is pinned, and the listing to check it against could not be fetched"
	case tool != nil:
		reason = k.rules.objection(tool)
	case (l.outdated || l.fetching || l.err != nil) && !pinned:
		// The listing is in doubt, so the server decides.
	case l.good.WhyWithheld(c.name) != "":
		reason = "its definition is malformed: " + l.good.WhyWithheld(c.name)
	case withdrawn:
		reason = reasonWithdrawn
	case pinned:
		reason = "it is pinned, and the server does not list it"
	}
	if reason != "" {
		return fmt.Errorf("%w: %s", messages.ErrWithheld, reason)
	}
	return nil
}
