package catalog_test

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/internal/naming"
)

func TestNamesNeverChange(t *testing.T) {
	for _, c := range []struct{ server, tool, want string }{
		{"files", "read_file", "mcp__files__read_file"},
		{"a", "b__c", "mcp__a__b__c"},
		{"a", "__b", "mcp__a____b"},
		{"hr", "responsibilities", "mcp__hr__responsibilities"},
		{"s", strings.Repeat("x", 56), "mcp__s__" + strings.Repeat("x", 56)},
		{"a__b", "c", "mcp__a_b__c__36ckjwbs7w4s6ppy"},
		{"a_", "_b", "mcp__a__b__kqdem2nnwfnl4bcm"},
		{"github", "repos/list.all", "mcp__github__repos_list_all__qfixa6kxcdtp423l"},
		{"天気", "予報", "mcp__server__tool__z7fogmsjf35hi26l"},
		{"a server with a long name", strings.Repeat("x", 200), "mcp__a_server_with_a__" + strings.Repeat("x", 24) + "__mggse2x3aogcig7s"},
	} {
		if got := catalog.Name(c.server, c.tool); got != c.want {
			t.Errorf("Name(%q, %q) = %q, want %q", c.server, c.tool, got, c.want)
		}
	}
}

func TestNamesAreValidDistinctStableAndAttributable(t *testing.T) {
	accepted := regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`)
	pieces := []string{"a", "b", "A", "_", "_", "__", "-", ".", "/", " ", "é", "天", "\xff", "mcp__", strings.Repeat("x", 16), strings.Repeat("y", 50)}
	r := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		var b strings.Builder
		for range r.IntN(5) {
			b.WriteString(pieces[r.IntN(len(pieces))])
		}
		return b.String()
	}
	owners := map[string][2]string{}
	hold := func(server, tool string) string {
		name, pair := catalog.Name(server, tool), [2]string{server, tool}
		if !accepted.MatchString(name) || name != catalog.Name(server, tool) || !naming.MayBelongTo(name, server) {
			t.Fatalf("%q: %q is invalid, unstable or disowned", pair, name)
		}
		if owner, taken := owners[name]; taken && owner != pair {
			t.Fatalf("%q and %q are both %q", owner, pair, name)
		}
		owners[name] = pair
		return name
	}
	for range 10_000 {
		// Every other way to read the name is tried as an original.
		rest := strings.TrimPrefix(hold(word(), word()), "mcp__")
		for i := range len(rest) {
			if strings.HasPrefix(rest[i:], "__") {
				hold(rest[:i], rest[i+2:])
			}
		}
	}
}

func TestMayBelongToRulesOutOtherServers(t *testing.T) {
	for _, c := range [][2]string{
		{"mcp__files__read", "file"},
		{"mcp__a__b__c", "a__b"},
		{"mcp__a_b__c", "a.b"},
		{catalog.Name("files", "a.b"), "mail"},
		{"mcp__files__a.b", "files"},
		{"read", "files"},
		{"", ""},
	} {
		if naming.MayBelongTo(c[0], c[1]) {
			t.Errorf("%q may belong to %q", c[0], c[1])
		}
	}
}
