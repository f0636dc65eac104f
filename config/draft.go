package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A draft is a server while its keys are read. Reading goes on after a fault, so
// that a disabled server can still be shown.
type draft struct {
	*reader
	node  *node
	fault *Problem // the first
	// at holds where each setting was given, by its key in mcpvisor's dialect.
	at      map[string]*node
	secrets []string
	// inherited is the size of the defaults that each server copies.
	inherited int

	off         bool
	server      supervisor.Server
	process     transport.Stdio
	remote      transport.HTTP
	token       auth.Command
	bearerToken string
	login       loginDraft
}

func (r *reader) newDraft(n *node) *draft {
	return &draft{reader: r, node: n, at: map[string]*node{}}
}

// fork begins a server as a copy of the defaults.
func (d *draft) fork(n *node) *draft {
	child := d.newDraft(n)
	if child.afford(n, d.inherited) {
		child.server, child.process, child.remote = d.server, d.process, d.remote
		child.process.Env, child.process.EnvFrom = maps.Clone(d.process.Env), maps.Clone(d.process.EnvFrom)
		for _, own := range n.get("env").members() {
			delete(child.process.EnvFrom, own.key) // or the default would override it
		}
		child.process.DenyEnv, child.secrets = slices.Clone(d.process.DenyEnv), slices.Clone(d.secrets)
	}
	child.server.Name = n.key
	return child
}

func (d *draft) fail(n *node, format string, args ...any) {
	if d.fault == nil {
		d.fault = d.problem(n, format, args...)
	}
}

// afford accounts for text that is repeated, and reports whether there is room for it.
func (d *draft) afford(n *node, size int) bool {
	if size > maxRepeatedBytes-d.repeatedBytes {
		d.fail(n, "variables, envFiles and defaults have made the file's servers larger than 64 MiB")
		return false
	}
	d.repeatedBytes += size
	return true
}

// claim records where a setting is given, and reports whether this is the first
// time. Hosts have several keys for one setting, and these must not disagree.
func (d *draft) claim(setting string, n *node) bool {
	earlier := d.at[setting]
	if earlier == nil {
		d.at[setting] = n
	} else if !earlier.equals(n) {
		d.fail(n, "disagrees with %q on line %d: remove one", shownKey(earlier.key), earlier.line)
	}
	return earlier == nil
}

func (d *draft) entry() Entry {
	d.checkName()
	d.object(d.node, serverKeys)
	if nested := d.node.get("transport"); nested.is(object) {
		d.object(nested, serverKeys)
	}
	d.timeout(d.at["timeout"])
	d.server.Transport = d.transport()
	d.checkPolicy()

	off := d.off || d.excluded[d.server.Name] || (d.allowed != nil && !d.allowed[d.server.Name])
	if !off && d.fault == nil {
		d.checkTransport()
	}
	if d.fault == nil {
		d.server.Transport = d.withTenants(d.server.Transport)
	}
	e := Entry{Server: d.server, Enabled: !off && d.fault == nil}
	if !off {
		e.Problem = d.fault
	}
	if len(d.secrets) > 0 {
		e.secrets = new(d.secrets)
	}
	return e
}

// A style is what a type says of a server.
type style int

const (
	untyped style = iota
	local
	remote
	managed
)

// style reads the server's type, and sets the mode of its URL.
func (d *draft) style() style {
	d.remote.Mode = d.traits.untypedMode
	if d.at["httpUrl"] != nil {
		d.remote.Mode = transport.Streamable
	}
	found := untyped
	var first *node
	for _, n := range []*node{d.at["type"], d.at["transportType"], d.at["transport"]} {
		if n == nil {
			continue
		}
		s, mode := d.parseType(n)
		if first == nil {
			first, found, d.remote.Mode = n, s, mode
		} else if s != found || mode != d.remote.Mode {
			d.warn(n, "is ignored, since %q on line %d says otherwise", shownKey(first.key), first.line)
		}
	}
	return found
}

func (d *draft) parseType(n *node) (style, transport.Mode) {
	switch name := fold(d.literal(n)); name {
	case "stdio", "local":
		return local, ""
	case "http", "streamablehttp", "streamable":
		if name == "http" && d.dialect == VSCode {
			return remote, "" // it falls back to SSE
		}
		return remote, transport.Streamable
	case "sse":
		return remote, transport.SSE
	case "remote":
		return remote, ""
	case "managed":
		return managed, ""
	case "ws", "websocket":
		d.fail(n, "WebSocket servers are not supported, only stdio, http and sse")
	default:
		d.fail(n, "must be one of stdio, http, sse and managed%s", hint(name, []string{"stdio", "http", "streamable-http", "sse", "managed"}))
	}
	return untyped, ""
}

// transport settles how the server is reached.
func (d *draft) transport() transport.Transport {
	style, command, url := d.style(), d.at["command"], d.url()
	typed := cmp.Or(d.at["type"], d.at["transportType"], d.at["transport"])
	switch {
	case command == nil && url == nil:
		if d.node.get("settings") != nil {
			d.fail(d.node, "has only settings: an editor's extension supplies its command, so add a command or a url")
		}
		d.fail(d.node, "has neither a command nor a url")
		return nil
	case style == managed && (command == nil || url == nil):
		d.fail(typed, "a managed server needs both a command and a url")
	case command == nil && style == local:
		d.fail(typed, "says that the server is local, but it has a url and no command")
	case url == nil && style == remote && d.at["type"] == nil:
		d.warn(typed, "is ignored: with a command and no url, the server is spoken to over stdio")
	case url == nil && style == remote:
		d.fail(typed, "says that the server is remote, but it has a command and no url")
	case command == nil || url == nil:
	case style == local:
		d.warn(url, "is ignored, since the server's type is stdio")
		url = nil
	case style == managed || d.dialect == MCPVisor:
	case style == remote || d.dialect == Gemini:
		d.warn(command, `is ignored beside a url: to run it and then connect to the url, set "type" to "managed"`)
		command = nil
	default:
		d.fail(url, `stands beside a command: remove one, or set "type" to "managed" to run the command and then connect to the url`)
	}

	switch {
	case url == nil:
		d.unused("has no url", "headers", "headersFrom", "bearer", "tokenCommand", "oauth", "caFile")
		return d.finishProcess(command)
	case command == nil:
		d.unused("runs no command", "args", "env", "envFrom", "envFile", "cwd", "confine")
		return d.finishRemote(url)
	}
	return transport.Managed{Process: d.finishProcess(command), HTTP: d.finishRemote(url)}
}

func (d *draft) unused(reason string, settings ...string) {
	for _, setting := range settings {
		if n := d.at[setting]; n != nil && (len(n.children) > 0 || n.kind == str) {
			d.warn(n, "is ignored, since the server %s", reason)
		}
	}
}

// isComment reports whether a key is one of the ways in which people annotate JSON.
func isComment(n *node) bool {
	return strings.IndexAny(n.key, "_$#/") == 0 || strings.HasPrefix(n.key, "x-") || n.key == "comment"
}
