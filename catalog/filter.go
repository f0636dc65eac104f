package catalog

import (
	"slices"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// Filter chooses among one server's tools, by the names that the server gives
// them. In a pattern, * stands for any run of characters and ? for any one.
// The zero Filter allows every tool.
type Filter struct {
	// Allow, unless it is nil, names the only tools allowed: empty, it allows none.
	Allow []string
	// Deny names tools that are not allowed, whatever Allow says.
	Deny []string
}

// Allows reports whether the filter lets a tool through.
func (f Filter) Allows(tool string) bool {
	matches := func(pattern string) bool { return text.Match(pattern, tool) }
	return (f.Allow == nil || slices.ContainsFunc(f.Allow, matches)) && !slices.ContainsFunc(f.Deny, matches)
}
