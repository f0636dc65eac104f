package chaos

import (
	"cmp"
	"slices"
	"strconv"
)

// list serves one page of any listing, under the result's field key. A cursor
// is the position of the page's first item.
func (s *session) list(r *request, script Script, key string, names []string, describe func(string) object) error {
	var fault Listing
	if script.Listing != "" && r.method == cmp.Or(script.ListingOf, "tools/list") {
		fault = script.Listing
		s.inc.fault(string(fault))
	}
	switch fault {
	case ListError:
		return failure(codeInternal, "listing fails on purpose")
	case ListHang:
		return r.ignore()
	}

	from := 0
	if cursor := r.params.Cursor; cursor != "" {
		n, err := strconv.ParseUint(cursor, 10, 30)
		if err != nil {
			return failure(codeInvalidParams, "invalid cursor %q", cursor)
		}
		from = int(n)
	}
	size := script.PageSize
	if size <= 0 {
		size = max(len(names), 1)
	}

	items, next := []object{}, from
	for ; len(items) < size && next < len(names); next++ {
		items = append(items, describe(names[next]))
	}
	for ; len(items) < size && fault == ListEndless; next++ {
		items = append(items, describe("endless-"+strconv.Itoa(next)))
	}
	if script.MalformedTool && key == "tools" && from == 0 {
		s.inc.fault("malformed-tool")
		items = slices.Insert(items, min(1, len(items)), object{"name": "malformed", "description": 7, "inputSchema": "none"})
	}

	result := object{key: items}
	switch {
	case next < len(names) || fault == ListEndless:
		result["nextCursor"] = strconv.Itoa(next)
	case fault == ListCycle:
		result["nextCursor"] = "0"
	}
	return s.replyCacheable(r, script, result)
}

func (s *session) replyCacheable(r *request, script Script, result object) error {
	if r.modern {
		result["ttlMs"], result["cacheScope"] = max(script.TTL.Milliseconds(), 0), script.cacheScope()
	}
	return s.reply(r, result)
}

func (s Script) cacheScope() string {
	if s.PrivateCache {
		return "private"
	}
	return "public"
}

// An addition is a prompt or a resource that a step has added.
type addition struct {
	listing string // the method that announces it
	name    string
}

func (c *call) add(listing, name string) error {
	a := addition{listing, name}
	c.inc.added.put(a, a)
	return c.inc.announce(c.ctx, change{method: listing})
}

// offered returns a listing's fixed names, and then the added ones in order.
func (inc *incarnation) offered(listing string, fixed ...string) []string {
	var added []string
	for _, a := range inc.added.values() {
		if a.listing == listing && !slices.Contains(fixed, a.name) {
			added = append(added, a.name)
		}
	}
	slices.Sort(added)
	return append(fixed, added...)
}
