//go:build interop && unix

package interop

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A rendering is a call by a model-facing name, and a pattern for all that the model reads of it.
type rendering struct {
	name string
	args object
	want string
}

func TestCatalogOfRealServersServesAModelAndSurvivesKills(t *testing.T) {
	dir := t.TempDir()
	r := start(t, everything[0], supervisor.Policy{})
	for name, s := range map[string]server{"files": filesystem(dir)[0], "go-sdk": conformance, "py.thon": python} {
		_, err := r.sup.Add(supervisor.Server{Name: name, Transport: s.transport(t)})
		must(t, err)
	}
	renderings := []rendering{
		{"mcp__server-everything__echo", object{"message": "世界"}, `Echo: 世界`},
		{"mcp__server-everything__get-tiny-image", nil, `.+\n\[image: image/png, \d+ bytes not shown\]\n.+`},
		{"mcp__server-everything__get-structured-content", object{"location": "Chicago"}, `\{"temperature":[^{}]+\}`},
		{"mcp__files__list_allowed_directories", nil, `Allowed directories:\n` + regexp.QuoteMeta(dir)},
		{"mcp__go-sdk__test_audio_content", nil, `\[audio: audio/wav, \d+ bytes not shown\]`},
		{"mcp__go-sdk__test_error_handling", nil, `\[error\]\s.*intentionally.*`},
		{catalog.Name("py.thon", "echo"), object{"message": "once"}, `Echo: once`},
		{catalog.Name("py.thon", "echo"), object{"message": strings.Repeat("世", 1000)}, `Echo: 世+\s*\[cut: .*\]`},
	}

	discover := func() (*catalog.Catalog, []byte) {
		tools, err := r.sup.Discover(r.ctx)
		must(t, err)
		for _, c := range renderings {
			c.check(r, tools)
		}
		encoded, err := json.Marshal(tools)
		must(t, err)
		return tools, encoded
	}
	before, beforeJSON := discover()
	listed := 0
	for _, s := range r.sup.Sessions() {
		listed += len(sortedNames(t, s.Tools(r.ctx, nil)))
	}
	if got := len(before.Tools()); got != listed {
		t.Errorf("the catalog has %d tools, and the servers list %d", got, listed)
	}
	valid := regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`)
	for _, tool := range before.Tools() {
		if !valid.MatchString(tool.Name) {
			t.Errorf("a provider would refuse the name %q", tool.Name)
		}
	}

	down := map[string]uint64{}
	for _, s := range r.sup.Sessions() {
		status := s.Status()
		down[s.Name()] = status.Generation
		r.signal(status.PID, syscall.SIGKILL)
	}
	await(r, func(e *messages.StateChanged) bool {
		if got := r.sup.Catalog().Version(); got != before.Version() {
			t.Errorf("with %s %s, version %s became %s", e.Server, e.State, before.Version(), got)
		}
		if e.State == messages.Ready && e.Generation > down[e.Server] {
			delete(down, e.Server)
		}
		return len(down) == 0
	})
	if after, afterJSON := discover(); after.Version() != before.Version() || !bytes.Equal(afterJSON, beforeJSON) {
		t.Errorf("the catalog changed from\n%s\nto\n%s", beforeJSON, afterJSON)
	}
}

func (c rendering) check(r *rig, tools *catalog.Catalog) {
	r.t.Helper()
	tool, found := tools.Find(c.name)
	if !found {
		r.t.Fatalf("the catalog has no %s", c.name)
	}
	result, err := r.sup.CallTool(r.ctx, &mcp.CallToolParams{Name: c.name, Arguments: c.args})
	must(r.t, err)
	must(r.t, tool.Check(result))
	if got := tool.Render(result, 1000); len(got) > 1000 || !regexp.MustCompile("^"+c.want+"$").MatchString(got) {
		r.t.Errorf("%s reads %q, want %s", c.name, got, c.want)
	}
}
