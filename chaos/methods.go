package chaos

import (
	"slices"
)

const modernVersion = "2026-07-28"

var (
	legacyVersions     = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}
	serverInfo         = object{"name": "chaos", "version": "1"}
	serverCapabilities = object{"tools": object{"listChanged": true}}
)

func (s *session) serve(r *request) error {
	if d := s.inc.born.Script.SlowFirstReply; d > 0 && r.first {
		s.inc.fault("slow-first-reply")
		r.yield()
		if err := sleep(r.ctx, d); err != nil {
			return err
		}
	}
	if err := s.inc.awake(s.inc.ctx); err != nil {
		return err
	}

	script := s.inc.script()
	discover := r.method == "server/discover"
	switch {
	case discover && script.ExitOnDiscover:
		s.inc.crashOf("exit-on-discover")
		return nil
	case discover && script.IgnoreDiscover:
		s.inc.fault("ignore-discover")
		return r.ignore()
	case script.IgnorePings && (r.method == "ping" || discover && s.inc.greeted.Load()):
		s.inc.fault("ignore-ping")
		return r.ignore()
	}

	if err := s.admit(r); err != nil {
		return err
	}
	switch {
	case r.method == "tools/call":
		return r.call.perform()
	case r.method == "tools/list":
		return s.listTools(r, script)
	case r.method == "initialize":
		return s.initialize(r)
	case r.method == "ping" && !r.modern:
		return s.reply(r, object{})
	case discover && r.modern:
		return s.discover(r)
	case r.method == "subscriptions/listen" && r.modern:
		return s.listen(r)
	}
	return failure(codeUnknownMethod, "no method %q", r.method)
}

// admit refuses a request that is not valid in any era that the server speaks.
func (s *session) admit(r *request) error {
	era := s.era
	switch meta := r.params.Meta; {
	case r.modern && meta.Version != modernVersion:
		return s.unsupported(meta.Version)
	case r.modern && meta.Capabilities == nil:
		return failure(codeInvalidParams, "_meta lacks the client's capabilities")
	case r.modern:
		return nil
	case era == Modern && r.method == "initialize":
		return s.unsupported(r.params.ProtocolVersion)
	case era == Modern:
		return failure(codeInvalidParams, "_meta lacks the protocol version")
	case era == Legacy && r.method == "server/discover":
		return failure(codeUnknownMethod, "no method %q", r.method)
	case r.method != "initialize" && r.method != "ping" && s.client(r) == nil:
		return failure(codeInvalidParams, "%s came before initialize", r.method)
	}
	return nil
}

// client returns what the sender of a request has declared, if anything.
func (s *session) client(r *request) *capabilities {
	if r.modern {
		return r.params.Meta.Capabilities
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.legacy
}

func (s *session) versions() []string {
	if s.era == Modern {
		return []string{modernVersion}
	}
	return append([]string{modernVersion}, legacyVersions...)
}

func (s *session) unsupported(version string) error {
	err := failure(codeUnsupportedVersion, "protocol version %q is not one of %q", version, s.versions())
	err.Data = object{"supported": s.versions(), "requested": version}
	return err
}

func (s *session) initialize(r *request) error {
	version := r.params.ProtocolVersion
	if !slices.Contains(legacyVersions, version) {
		version = legacyVersions[0]
	}
	s.mu.Lock()
	s.legacy = &r.params.Capabilities
	s.mu.Unlock()
	return s.reply(r, object{"protocolVersion": version, "capabilities": serverCapabilities, "serverInfo": serverInfo})
}

func (s *session) discover(r *request) error {
	defer s.inc.greet()
	return s.reply(r, object{
		"supportedVersions": s.versions(),
		"capabilities":      serverCapabilities,
		"ttlMs":             0,
		"cacheScope":        "public",
	})
}
