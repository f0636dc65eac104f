package chaos

import (
	"cmp"
	"slices"
)

// levels are in order of severity.
var levels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// noteLevel records and checks the level that a request brings, if any.
func (s *session) noteLevel(r *request, script Script) error {
	var level string
	switch {
	case r.modern && r.params.Meta.LogLevel != "":
		level = r.params.Meta.LogLevel
	case !r.modern && r.method == "logging/setLevel":
		level = r.params.Level
	default:
		return nil
	}
	s.inc.record(Entry{Kind: LogLevel, Method: r.method, ID: r.params.Arguments.ID, Detail: level})
	switch {
	case script.Logging == RefusedLogging:
		s.inc.fault("refuse-log-level")
	case script.Logging == WithLogging && !slices.Contains(levels, level):
		return failure(codeInvalidParams, "unknown log level %q", level)
	}
	return nil
}

func (s *session) setLevel(r *request, script Script) error {
	if script.Logging == RefusedLogging {
		return failure(codeInternal, "the log level is refused on purpose")
	}
	s.mu.Lock()
	s.level = r.params.Level
	s.mu.Unlock()
	return s.reply(r, object{})
}

// threshold returns the lowest level that a request may log, or "" for none.
func (s *session) threshold(r *request) string {
	switch logging := s.inc.script().Logging; {
	case logging == NoLogging, logging == RefusedLogging && r.modern:
		return ""
	case r.modern:
		return r.params.Meta.LogLevel
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.level, levels[0])
}

func (c *call) log(s step) error {
	lowest := c.session.threshold(c.req)
	if lowest == "" || slices.Index(levels, s.level) < slices.Index(levels, lowest) {
		return nil
	}
	return c.send(notification("notifications/message", object{"level": s.level, "logger": "chaos", "data": cmp.Or(s.text, c.ID)}))
}
