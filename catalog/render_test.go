package catalog_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
)

func result(structured any, texts ...string) *mcp.CallToolResult {
	r := &mcp.CallToolResult{StructuredContent: structured}
	for _, s := range texts {
		r.Content = append(r.Content, &mcp.TextContent{Text: s})
	}
	return r
}

func failure(texts ...string) *mcp.CallToolResult {
	r := result(nil, texts...)
	r.IsError = true
	return r
}

func holding(content ...mcp.Content) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: content}
}

func TestRender(t *testing.T) {
	const empty = "[the tool returned no content]"
	var asking mcp.CallToolResult
	if err := json.Unmarshal([]byte(`{"resultType":"input_required","requestState":"s"}`), &asking); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		result *mcp.CallToolResult
		want   string
	}{
		{nil, empty},
		{result(nil, "", " \n"), empty},
		{holding(nil, (*mcp.TextContent)(nil)), empty},
		{&asking, "[unfinished: the tool asks for input]"},
		{result(nil, "a", "b\xff"), "a\nb\uFFFD"},
		{failure("no such file"), "[error] no such file"},
		{failure(), "[error] The tool failed, and gave no reason."},
		{holding(&mcp.ImageContent{MIMEType: "image/png", Data: []byte("PNG")}), "[image: image/png, 3 bytes not shown]"},
		{holding(&mcp.AudioContent{Data: []byte("au")}), "[audio: 2 bytes not shown]"},
		{holding(&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "x:a", Text: "hello"}}), "[resource: x:a]\nhello"},
		{holding(&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "x:a", Blob: []byte("zip")}}), "[resource: x:a, 3 bytes not shown]"},
		{holding(&mcp.ResourceLink{URI: "x:a", Name: "log", Size: new(int64(7)), Description: "Today's."}), "[resource link: x:a, log, 7 bytes] Today's."},
		{holding(&mcp.ResourceLink{URI: "DATA:image/png;base64,AAAA"}), "[resource link: DATA:image/png;base64,...]"},
		{result(raw(`{"id":9007199254740993,"a":"<"}`)), `{"a":"<","id":9007199254740993}`},
		{result(raw(`{"a":1}`), "done"), "done\n" + `{"a":1}`},
		{result(raw(`{"a":1}`), `{"a":2}`), `{"a":2}` + "\n" + `{"a":1}`},
		{result(raw(`{"a":1,"b":"é"}`), "done", `{ "b": "\u00e9", "a": 1.0 }`), "done\n" + `{ "b": "\u00e9", "a": 1.0 }`},
		{result([]any{9007199254740993.0}, `[9007199254740993]`), `[9007199254740993]`},
		{result(raw(`{"content":"hello"}`), "hello"), "hello"},
		{result(raw(`{"result":["a",2]}`), "a", "2"), "a\n2"},
		{result(raw(`{"result":[]}`)), `{"result":[]}`},
		{result(raw(`{"celsius":3}`), "3"), "3\n" + `{"celsius":3}`},
		{result(false), "false"},
	} {
		if got := catalog.Render(c.result, 0); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestTheLimitHoldsAndIsSaid(t *testing.T) {
	whole := strings.Repeat("aé天😀", 20)
	for limit := 1; limit < len(whole); limit++ {
		got := catalog.Render(result(nil, whole), limit)
		kept, _, said := strings.Cut(got, "[cut")
		if len(got) > limit || len(got) < limit-3 || !utf8.ValidString(got) {
			t.Fatalf("limit %d: %q", limit, got)
		}
		if limit >= 5 && (!said || !strings.HasPrefix(whole, strings.TrimSuffix(kept, "\n"))) {
			t.Fatalf("limit %d: %q", limit, got)
		}
	}
	if got := catalog.Render(result(nil, whole), len(whole)); got != whole {
		t.Errorf("what fits became %q", got)
	}
}

func TestResultsAreCheckedAgainstTheOutputSchema(t *testing.T) {
	tool := only(&mcp.Tool{Name: "t", OutputSchema: raw(`{"properties":{"n":{"type":"integer"}}}`)})
	for _, c := range []struct {
		result *mcp.CallToolResult
		fault  string
	}{
		{result(map[string]any{"n": json.Number("1")}), ""},
		{failure("no"), ""},
		{result(raw(`{"n":"one"}`), "text"), "at /properties/n"},
		{result(nil, "text"), "no structured content"},
		{nil, "no structured content"},
	} {
		err, want := tool.Check(c.result), catalog.Render(c.result, 0)
		if (err == nil) != (c.fault == "") || (err != nil && !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("got %v, want %q", err, c.fault)
		}
		if err != nil {
			want = "[warning: " + err.Error() + "]\n" + want
		}
		if got := tool.Render(c.result, 0); got != want || len(tool.Render(c.result, 20)) > 20 {
			t.Errorf("rendered %q, want %q", got, want)
		}
	}
	if err := only(&mcp.Tool{Name: "t"}).Check(nil); err != nil {
		t.Errorf("without a schema: %v", err)
	}
}

func TestAnUnusableSchemaIsNotTheResultsFault(t *testing.T) {
	for _, s := range []string{`{"$ref":"#"}`, `{"$ref":"https://example.invalid/s"}`} {
		tool := only(&mcp.Tool{Name: "t", OutputSchema: raw(s)})
		if err := tool.Check(result(1)); !errors.Is(err, catalog.ErrUnusableSchema) || tool.Render(result(1), 0) != "1" {
			t.Errorf("%s: %v, rendered as %q", s, err, tool.Render(result(1), 0))
		}
	}
}
