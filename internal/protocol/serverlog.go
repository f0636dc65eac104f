package protocol

import (
	"encoding/json"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// LogLevels maps MCP's levels to zerolog's. A server's emergency is not fatal to its host.
var LogLevels = map[mcp.LoggingLevel]zerolog.Level{
	"debug": zerolog.DebugLevel, "info": zerolog.InfoLevel, "notice": zerolog.InfoLevel, "warning": zerolog.WarnLevel,
	"error": zerolog.ErrorLevel, "critical": zerolog.ErrorLevel, "alert": zerolog.ErrorLevel, "emergency": zerolog.ErrorLevel,
}

// Messages end up in mailboxes that have no bound, so only these many are passed on, and of this size.
const logsPerSecond, logBurst, maxLogData = 100, 256, 64 << 10

// log passes a server's log message to whoever it is for, and as text to the host's log.
func (t *tap) log(params []byte, stream jsonrpc.ID) {
	c := t.conn
	var p struct {
		Level  mcp.LoggingLevel `json:"level"`
		Logger string           `json:"logger"`
		Data   json.RawMessage  `json:"data"`
	}
	if unmarshal(params, &p) != nil {
		return
	}
	if c.logPace == nil {
		c.logPace = rate.NewLimiter(logsPerSecond, logBurst)
	}
	if _, known := LogLevels[p.Level]; known && c.logPace.Allow() {
		t.mu.Lock()
		causes := t.causes(stream)
		t.mu.Unlock()
		c.hooks.Log(&mcp.LoggingMessageParams{Level: p.Level, Logger: c.shown(p.Logger), Data: c.logData(p.Data)}, causes)
	}
	if !c.config.Log.Enabled(LogLevels[p.Level]) {
		return
	}
	var data string
	if unmarshal(p.Data, &data) != nil {
		data = string(p.Data)
	}
	logger, data := c.shown(p.Logger), c.shown(data)
	c.config.Log.Relay(LogLevels[p.Level], func(e *zerolog.Event) {
		if logger != "" {
			e.Str("logger", logger)
		}
		e.Str("data", data).Msg("server log")
	})
}

// logData returns a message's data as it came or, if that is too long or holds a secret, as text.
func (c *Conn) logData(data []byte) json.RawMessage {
	if s := string(data); len(s) <= maxLogData && json.Valid(data) && c.config.Secrets.Mask(s) == s {
		return json.RawMessage(s)
	}
	quoted, _ := json.Marshal(c.shown(string(data)))
	return quoted
}

// shown returns the beginning of a server's text, with secrets masked, in memory of its own.
func (c *Conn) shown(s string) string {
	s = text.Head(s, 2*maxNoticeText)
	return strings.Clone(c.config.Secrets.MaskRange(s, 0, len(text.Head(s, maxNoticeText))))
}
