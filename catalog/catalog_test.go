package catalog_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
)

type raw = json.RawMessage

func marshal(t *testing.T, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func only(tool *mcp.Tool) catalog.Tool { return catalog.New("s", []*mcp.Tool{tool}).Tools()[0] }

func fullTool() *mcp.Tool {
	return &mcp.Tool{
		Name: "add", Title: "Add", Description: "Adds <numbers>.",
		InputSchema:  raw(`{"type":"object","properties":{"n":{"maximum":9223372036854775807,"default":1.5,"enum":[0,null,true]}}}`),
		OutputSchema: raw(`{"type":"object"}`),
		Annotations:  &mcp.ToolAnnotations{Title: "Sum", DestructiveHint: new(false), OpenWorldHint: new(true)},
	}
}

func TestFilter(t *testing.T) {
	for _, c := range []struct {
		filter catalog.Filter
		want   bool
	}{
		{catalog.Filter{}, true},
		{catalog.Filter{Allow: []string{}}, false},
		{catalog.Filter{Allow: []string{"x", "f?/*"}}, true},
		{catalog.Filter{Allow: []string{"fs"}}, false},
		{catalog.Filter{Deny: []string{"*write"}}, true},
		{catalog.Filter{Allow: []string{"fs/read"}, Deny: []string{"*read"}}, false},
	} {
		if got := c.filter.Allows("fs/read"); got != c.want {
			t.Errorf("%#v allows = %v", c.filter, got)
		}
	}
}

func TestDigestsNeverChange(t *testing.T) {
	const want = "sha256:80fdbb9f6d1342e9b0b0917e1517ddd3bf304bc336180be1648b6dc6580ce1ec"
	if got := catalog.Digest(fullTool()); got != want || only(fullTool()).Digest != want {
		t.Errorf("digest %s, and %s in a catalog", got, only(fullTool()).Digest)
	}
}

func TestDigestCoversTheWholeDefinition(t *testing.T) {
	seen := map[string]int{}
	for i, change := range []func(*mcp.Tool){
		func(*mcp.Tool) {},
		func(t *mcp.Tool) { t.Name += "x" },
		func(t *mcp.Tool) { t.Title += "x" },
		func(t *mcp.Tool) { t.Description += "x" },
		func(t *mcp.Tool) { t.Name, t.Title = "addA", "dd" },
		func(t *mcp.Tool) { t.InputSchema = raw(`{"default":1}`) },
		func(t *mcp.Tool) { t.InputSchema = raw(`{"default":"1e+00"}`) },
		func(t *mcp.Tool) { t.InputSchema = raw(`{"default":1e999}`) },
		func(t *mcp.Tool) { t.InputSchema = raw(`{"default":2e999}`) },
		func(t *mcp.Tool) { t.OutputSchema = nil },
		func(t *mcp.Tool) { t.Annotations = nil },
		func(t *mcp.Tool) { t.Annotations.Title = "" },
		func(t *mcp.Tool) { t.Annotations.ReadOnlyHint = true },
		func(t *mcp.Tool) { t.Annotations.IdempotentHint = true },
		func(t *mcp.Tool) { t.Annotations.DestructiveHint = nil },
		func(t *mcp.Tool) { t.Annotations.OpenWorldHint = new(false) },
	} {
		tool := fullTool()
		change(tool)
		digest := catalog.Digest(tool)
		if j, taken := seen[digest]; taken {
			t.Errorf("changes %d and %d give one digest", j, i)
		}
		seen[digest] = i
	}
}

func TestDigestIgnoresSpellingMetaAndIcons(t *testing.T) {
	respelled := raw(`{"properties":{"n":{"enum":[-0.0,null,true], "default":15e-1,"maximum":9223372036854775807.0}},"type":"object"}`)
	var floats any
	if err := json.Unmarshal(respelled, &floats); err != nil {
		t.Fatal(err)
	}
	for _, schema := range []any{respelled, floats} {
		tool := fullTool()
		tool.InputSchema, tool.Meta, tool.Icons = schema, mcp.Meta{"a": 1}, []mcp.Icon{{Source: "data:,"}}
		if catalog.Digest(tool) != catalog.Digest(fullTool()) {
			t.Errorf("the digest differs for a %T", schema)
		}
	}
}

func TestSchemasAreFilledInAndLoseNothing(t *testing.T) {
	const empty = `{"properties":{},"type":"object"}`
	for _, c := range []struct {
		schema any
		want   string
	}{
		{nil, empty},
		{true, empty},
		{math.NaN(), empty},
		{raw(`{"properties":null}`), empty},
		{raw(`{"x-y":"<b>","required":["a"]}`), `{"properties":{},"required":["a"],"type":"object","x-y":"<b>"}`},
		{
			raw(`{"enum":[18446744073709551617,1.10,1E2,-0.0250,1e-7,1.5e300,0.1234567890123456789012,1e99999999999]}`),
			`{"enum":[18446744073709551617,1.1,100,-0.025,0.0000001,15e299,0.1234567890123456789012,1e99999999999],"properties":{},"type":"object"}`,
		},
	} {
		if got := only(&mcp.Tool{Name: "t", InputSchema: c.schema}); string(got.InputSchema) != c.want || got.OutputSchema != nil {
			t.Errorf("%s became %s and %s", c.schema, got.InputSchema, got.OutputSchema)
		}
	}
}

func TestTheSameToolsInAnyOrderGiveTheSameBytes(t *testing.T) {
	tools := append(listing(20), nil, &mcp.Tool{Name: "twice"}, &mcp.Tool{Name: "twice", Title: "again"})
	a := catalog.Merge(catalog.New("x", tools), catalog.New("y", tools))
	slices.Reverse(tools)
	b := catalog.Merge(catalog.New("y", tools), nil, catalog.New("x", tools[:1]), catalog.New("x", tools[1:]))
	if a.Version() != b.Version() || marshal(t, a) != marshal(t, b) {
		t.Errorf("the catalogs differ:\n%s\n%s", marshal(t, a), marshal(t, b))
	}
	all := a.Tools()
	if len(all) != 42 || !slices.IsSortedFunc(all, func(a, b catalog.Tool) int { return strings.Compare(a.Name, b.Name) }) {
		t.Errorf("want 42 sorted tools, got %d", len(all))
	}
	for _, tool := range all {
		if found, ok := a.Find(tool.Name); !ok || marshal(t, found) != marshal(t, tool) {
			t.Errorf("Find(%q) = %v, %v", tool.Name, found, ok)
		}
	}
}

func TestVersionFollowsContent(t *testing.T) {
	with := func(server, schema string) *catalog.Catalog {
		return catalog.New(server, []*mcp.Tool{{Name: "t", InputSchema: raw(schema)}})
	}
	seen := map[string]bool{}
	for i, c := range []*catalog.Catalog{
		nil, with("a", `{}`), with("b", `{}`), with("a", `{"const":9007199254740992}`), with("a", `{"const":9007199254740993}`),
	} {
		if seen[c.Version()] {
			t.Errorf("catalog %d repeats a version", i)
		}
		seen[c.Version()] = true
	}
}

func TestNilAndZeroCatalogsAreEmpty(t *testing.T) {
	want := marshal(t, catalog.Merge())
	for _, c := range []*catalog.Catalog{nil, {}} {
		converted, _ := c.For(catalog.Gemini)
		data, err := c.MarshalJSON()
		if _, found := c.Find("x"); found || len(c.Tools()) > 0 || err != nil || string(data) != want || marshal(t, converted) != want {
			t.Errorf("%#v is %s, %v", c, data, err)
		}
	}
}

func TestACatalogSharesNothingWithItsCallers(t *testing.T) {
	listed, schema := fullTool(), map[string]any{"title": "x"}
	listed.InputSchema = schema
	c := catalog.New("s", []*mcp.Tool{listed})
	before := marshal(t, c)
	if len(schema) != 1 {
		t.Errorf("New changed the listing: %v", schema)
	}
	schema["title"], *listed.Annotations.DestructiveHint = "y", true
	found, _ := c.Find("mcp__s__add")
	for _, tool := range append(c.Tools(), found) {
		clear(tool.InputSchema)
		clear(tool.OutputSchema)
		tool.Annotations.Title, *tool.Annotations.OpenWorldHint = "", false
	}
	c.For(catalog.Gemini)
	if after := marshal(t, c); after != before {
		t.Errorf("the catalog changed to %s", after)
	}
}

func listing(n int) []*mcp.Tool {
	tools := make([]*mcp.Tool, n)
	for i := range tools {
		properties := map[string]any{}
		for _, name := range []string{"path", "query", "owner", "format"} {
			properties[name] = map[string]any{"type": "string", "description": "The " + name + " to use.", "maxLength": json.Number("256")}
		}
		tools[i] = &mcp.Tool{
			Name:        fmt.Sprintf("tool%c%d", "_."[i%2], i),
			Description: strings.Repeat("Does a thing. ", 10),
			InputSchema: map[string]any{"type": "object", "properties": properties, "additionalProperties": false},
		}
	}
	return tools
}

func BenchmarkCatalog(b *testing.B) {
	for _, n := range []int{1_000, 10_000} {
		tools := listing(n)
		whole := catalog.New("s", tools)
		var parts []*catalog.Catalog
		for part := range slices.Chunk(tools, 100) {
			parts = append(parts, catalog.New(fmt.Sprint("s", len(parts)), part))
		}
		run := func(name string, f func()) {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f()
				}
			})
		}
		run("New", func() { catalog.New("s", tools).Version() })
		run("Merge", func() { catalog.Merge(parts...).Version() })
		run("Tools", func() { whole.Tools() })
		run("For", func() { whole.For(catalog.Gemini) })
	}
}
