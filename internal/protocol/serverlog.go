package protocol

import (
	"encoding/json"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// LogLevels maps MCP's levels to zerolog's. A server's emergency is not fatal to its host.
var LogLevels = map[mcp.LoggingLevel]zerolog.Level{
	"debug": zerolog.DebugLevel, "info": zerolog.InfoLevel, "notice": zerolog.InfoLevel, "warning": zerolog.WarnLevel,
	"error": zerolog.ErrorLevel, "critical": zerolog.ErrorLevel, "alert": zerolog.ErrorLevel, "emergency": zerolog.ErrorLevel,
}

// log passes a server's log message to the host's log, as text.
func (c *Conn) log(params []byte) {
	var p struct {
		Level  mcp.LoggingLevel `json:"level"`
		Logger string           `json:"logger"`
		Data   json.RawMessage  `json:"data"`
	}
	if unmarshal(params, &p) != nil || !c.config.Log.Enabled(LogLevels[p.Level]) {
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

// shown returns the beginning of a server's text, with secrets masked, in memory of its own.
func (c *Conn) shown(s string) string {
	s = text.Head(s, 2*maxNoticeText)
	return strings.Clone(c.config.Secrets.MaskRange(s, 0, len(text.Head(s, maxNoticeText))))
}
