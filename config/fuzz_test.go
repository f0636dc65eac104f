package config

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// FuzzLoad holds that any bytes give a problem, or else the same servers each
// time, all of which a supervisor accepts.
func FuzzLoad(f *testing.F) {
	dir, options := project(f)
	for _, s := range samples(dir) {
		f.Add([]byte(s.content(f)), uint8(0))
	}
	sup, err := supervisor.New(supervisor.Options{})
	check(f, err)
	f.Cleanup(func() { check(f, sup.Close(context.Background())) })
	choices := append([]Dialect{""}, Dialects()...)
	// What the fuzzer writes is never run or contacted.
	nowhere := transport.Func(func(context.Context) (mcp.Transport, error) { return nil, errors.ErrUnsupported })

	f.Fuzz(func(t *testing.T, data []byte, dialect uint8) {
		options.Dialect = choices[int(dialect)%len(choices)]
		read := func() (*File, *Problem) {
			return newReader(filepath.Join(dir, "servers"), options, sources{}).interpret(data)
		}
		file, problem := read()
		if (file == nil) == (problem == nil) {
			t.Fatalf("file %v, problem %v", file, problem)
		}
		if file == nil {
			return
		}
		if again, _ := read(); !reflect.DeepEqual(file.Servers(), again.Servers()) {
			t.Fatal("a second reading gave other servers")
		}
		for _, e := range file.Entries {
			if s := e.Summary(); s.CallTimeoutSeconds <= 0 || (e.Problem != nil && (e.Enabled || e.Problem.Line < 1)) {
				t.Fatalf("%+v", s)
			}
			if e.Enabled {
				e.Server.Transport, e.Server.Lazy = nowhere, true
				_, err := sup.Add(e.Server)
				check(t, err)
				check(t, sup.Remove(t.Context(), e.Server.Name))
			}
		}
	})
}

// FuzzExpand holds that a value goes in as it is, and that escaping protects any text.
func FuzzExpand(f *testing.F) {
	f.Add("a ${HOME} $B {env:C} ${D:-e} $${F} ${", "${input:v}")
	f.Add("${env:A:-${B}}$", "$${")
	f.Fuzz(func(t *testing.T, text, value string) {
		expand := func(dialect Dialect, s string) string {
			r := newReader("a.json", Options{Inputs: pairs{"v": value}}, sources{})
			r.dialect, r.traits, r.absolute = dialect, dialects[dialect], "/nowhere/a.json"
			return r.newDraft(&node{}).text(&node{kind: str, text: s})
		}
		for _, dialect := range []Dialect{MCPVisor, Claude, VSCode, Gemini} {
			if got, want := expand(dialect, "${input:v}"+text), value+expand(dialect, text); got != want {
				t.Errorf("%s: got %q, want %q", dialect, got, want)
			}
		}
		equal(t, expand(Codex, text), text)
		equal(t, expand(MCPVisor, strings.ReplaceAll(text, "${", "$${")), text)
		if got := expand(OpenCode, text); !strings.Contains(text, "{") {
			equal(t, got, text)
		}
	})
}
