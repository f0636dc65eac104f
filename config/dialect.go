package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mcpvisor/mcpvisor/transport"
)

// A Dialect is one host's way of writing servers down.
type Dialect string

// The dialects.
const (
	// MCPVisor is the common mcpServers JSON, with keys for all that a server can be given.
	MCPVisor Dialect = "mcpvisor"
	// Claude is that of Claude Code and Claude Desktop.
	Claude   Dialect = "claude"
	VSCode   Dialect = "vscode"
	Cursor   Dialect = "cursor"
	Gemini   Dialect = "gemini"
	Codex    Dialect = "codex"
	OpenCode Dialect = "opencode"
	Cline    Dialect = "cline"
	Roo      Dialect = "roo"
	Windsurf Dialect = "windsurf"
	Zed      Dialect = "zed"
	Rho      Dialect = "rho"
)

// Dialects returns every dialect.
func Dialects() []Dialect {
	return []Dialect{MCPVisor, Claude, VSCode, Cursor, Gemini, Codex, OpenCode, Cline, Roo, Windsurf, Zed, Rho}
}

// traits is all that tells dialects apart once their servers are found. Keys are
// not in it: people paste entries from one host to another, so all are read in all.
type traits struct {
	// timeoutUnit is that of a bare "timeout", or zero if it is not known.
	timeoutUnit time.Duration
	// untypedMode is for a URL that has no type.
	untypedMode transport.Mode
	variables   syntax
}

var dialects = map[Dialect]traits{
	MCPVisor: {variables: editorVars | bracedVars | escapedVars},
	Claude:   {variables: editorVars | bracedVars, timeoutUnit: time.Millisecond},
	VSCode:   {variables: editorVars},
	Cursor:   {variables: editorVars},
	Gemini:   {variables: editorVars | bracedVars | bareVars, timeoutUnit: time.Millisecond},
	Codex:    {untypedMode: transport.Streamable},
	OpenCode: {variables: openCodeVars, timeoutUnit: time.Millisecond},
	Cline:    {variables: editorVars, timeoutUnit: time.Second, untypedMode: transport.SSE},
	Roo:      {variables: editorVars, timeoutUnit: time.Second},
	Windsurf: {variables: editorVars},
	Zed:      {timeoutUnit: time.Second, untypedMode: transport.Streamable},
	Rho:      {untypedMode: transport.Streamable},
}

func dialectNames() string {
	var names []string
	for _, d := range Dialects() {
		names = append(names, string(d))
	}
	return strings.Join(names, ", ")
}

// A fileName is how one host's files end. A personal one belongs to no project.
type fileName struct {
	suffix   string
	dialect  Dialect
	personal bool
}

var fileNames = []fileName{
	{"/mcpvisor.json", MCPVisor, false},
	{"/.mcp.json", Claude, false},
	{"/.claude.json", Claude, true},
	{"/.claude/settings.json", Claude, false},
	{"/.claude/settings.local.json", Claude, false},
	{"/.claude-plugin/plugin.json", Claude, false},
	{"/claude_desktop_config.json", Claude, true},
	{"/.vscode/mcp.json", VSCode, false},
	{"/.vscode/settings.json", VSCode, false},
	{"/code/user/mcp.json", VSCode, true},
	{"/code/user/settings.json", VSCode, true},
	{"/.cursor/mcp.json", Cursor, false},
	{"/.gemini/settings.json", Gemini, false},
	{"/gemini-extension.json", Gemini, false},
	{"/.codex/config.toml", Codex, false},
	{"/.config/opencode/opencode.json", OpenCode, true},
	{"/opencode.json", OpenCode, false},
	{"/cline_mcp_settings.json", Cline, true},
	{"/.roo/mcp.json", Roo, false},
	{"roo-cline/settings/mcp_settings.json", Roo, true},
	{"/mcp_config.json", Windsurf, true},
	{"/.zed/settings.json", Zed, false},
	{"/zed/settings.json", Zed, true},
	{"/.rho/config.toml", Rho, false},
}

// recognise returns what an absolute path says of its file, which may be nothing.
func recognise(path string) fileName {
	path = strings.ToLower(filepath.ToSlash(path))
	if strings.HasSuffix(path, ".jsonc") {
		path = strings.TrimSuffix(path, "c")
	}
	for _, name := range fileNames {
		if strings.HasSuffix(path, name.suffix) {
			return name
		}
	}
	return fileName{}
}

var settingsDirs = []string{".vscode", ".cursor", ".gemini", ".codex", ".opencode", ".roo", ".zed", ".rho", ".claude", ".claude-plugin", ".windsurf"}

// projectOf returns the directory in which a file's host would run its servers. For
// a personal file that is wherever the host was started, and the result is empty.
func projectOf(path string) string {
	if recognise(path).personal {
		return ""
	}
	dir := filepath.Dir(path)
	if !slices.Contains(settingsDirs, strings.ToLower(filepath.Base(dir))) {
		return dir
	}
	if home, err := os.UserHomeDir(); err == nil && filepath.Dir(dir) == filepath.Clean(home) {
		return ""
	}
	return filepath.Dir(dir)
}
