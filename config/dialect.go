package config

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
