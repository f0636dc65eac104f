package chaos

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// The tools that every server begins with.
const (
	Act  = "act"  // has no annotations, so it is not safe to replay
	Read = "read" // has readOnlyHint
	Put  = "put"  // has idempotentHint
)

// The tools that [Script.HeaderTools] adds.
const (
	// Mirror has three more arguments, with x-mcp-header annotations: the
	// string region (Region), the integer count (Count) and the boolean dry (Dry).
	Mirror = "mirror"
	// BadMirror annotates a number, so a modern HTTP client must leave it out.
	BadMirror = "bad-mirror"
)

const extraPrefix = "extra-"

var inputSchema = schemaWith(object{})

// schemaWith returns the input schema of a tool that has more arguments.
func schemaWith(properties object) json.RawMessage {
	properties["id"] = object{"type": "string", "description": "Names the call in the ledger."}
	properties["do"] = object{"type": "array", "items": object{"type": "string"}, "description": "The steps to perform."}
	return encode(object{"type": "object", "properties": properties})
}

// namedTools returns the script's tools, apart from the extra ones.
func (s Script) namedTools() []string {
	names := []string{Act, Read, Put}
	if s.HeaderTools {
		names = append(names, Mirror, BadMirror)
	}
	return names
}

// toolChanges holds the tools that steps have added (true) or removed (false).
type toolChanges struct {
	mu      sync.Mutex
	offered map[string]bool
}

func (t *toolChanges) set(name string, offered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.offered == nil {
		t.offered = map[string]bool{}
	}
	t.offered[name] = offered
}

func (t *toolChanges) offers(script Script, name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if offered, changed := t.offered[name]; changed {
		return offered
	}
	return script.offers(name)
}

func (t *toolChanges) names(script Script) []string {
	names := script.namedTools()
	for i := range script.ExtraTools {
		names = append(names, extraPrefix+strconv.Itoa(i))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	names = append(names, slices.DeleteFunc(slices.Sorted(maps.Keys(t.offered)), script.offers)...)
	return slices.DeleteFunc(names, func(name string) bool {
		offered, changed := t.offered[name]
		return changed && !offered
	})
}

func (s Script) offers(tool string) bool {
	if i, err := strconv.Atoi(strings.TrimPrefix(tool, extraPrefix)); err == nil {
		return 0 <= i && i < s.ExtraTools && tool == extraPrefix+strconv.Itoa(i)
	}
	return slices.Contains(s.namedTools(), tool)
}

func describe(name string) object {
	tool := object{"name": name, "description": "Performs the steps in its arguments.", "inputSchema": inputSchema}
	switch name {
	case Read:
		tool["annotations"] = object{"readOnlyHint": true}
	case Put:
		tool["annotations"] = object{"idempotentHint": true}
	case Mirror:
		properties := object{}
		for _, m := range mirrored {
			properties[m.argument] = object{"type": m.kind, "x-mcp-header": m.header}
		}
		tool["inputSchema"] = schemaWith(properties)
	case BadMirror:
		tool["inputSchema"] = schemaWith(object{"ratio": object{"type": "number", "x-mcp-header": "Ratio"}})
	}
	return tool
}

// listTools serves one page. A cursor is the position of the page's first tool.
func (s *session) listTools(r *request, script Script) error {
	if script.Listing != "" {
		s.inc.fault(string(script.Listing))
	}
	switch script.Listing {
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
	names := s.inc.tools.names(script)
	size := script.PageSize
	if size <= 0 {
		size = max(len(names), 1)
	}

	tools, next := []object{}, from
	for ; len(tools) < size && next < len(names); next++ {
		tools = append(tools, describe(names[next]))
	}
	for ; len(tools) < size && script.Listing == ListEndless; next++ {
		tools = append(tools, describe("endless-"+strconv.Itoa(next)))
	}
	if script.MalformedTool && from == 0 {
		s.inc.fault("malformed-tool")
		tools = slices.Insert(tools, min(1, len(tools)), object{"name": "malformed", "description": 7, "inputSchema": "none"})
	}

	result := object{"tools": tools}
	switch {
	case next < len(names) || script.Listing == ListEndless:
		result["nextCursor"] = strconv.Itoa(next)
	case script.Listing == ListCycle:
		result["nextCursor"] = "0"
	}
	if r.modern {
		result["ttlMs"], result["cacheScope"] = max(script.TTL.Milliseconds(), 0), "public"
	}
	return s.reply(r, result)
}
