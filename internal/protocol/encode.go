package protocol

import (
	"bytes"
	stdjson "encoding/json"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/mcpvisor/mcpvisor/internal/guard"
)

// marshal encodes as the SDK does, and survives the host's marshalers.
func marshal(v any) ([]byte, error) {
	if isPlain(v, 0) {
		return json.Append(make([]byte, 0, 64), v, json.SortMapKeys)
	}
	var b bytes.Buffer
	encoder := stdjson.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := guard.Do(func() error { return encoder.Encode(v) })
	return bytes.TrimSpace(b.Bytes()), err
}

// isPlain reports whether v is only what decoded JSON is made of, on which the
// faster encoder cannot differ from the standard one.
func isPlain(v any, depth int) bool {
	switch v := v.(type) {
	case nil, string, bool, int:
		return true
	case float64:
		return !math.IsNaN(v) && !math.IsInf(v, 0)
	case map[string]any:
		for _, each := range v {
			if depth > 32 || !isPlain(each, depth+1) {
				return false
			}
		}
		return true
	case []any:
		return depth <= 32 && !slices.ContainsFunc(v, func(each any) bool { return !isPlain(each, depth+1) })
	}
	return false
}

var rooms = sync.Pool{New: func() any { return new([512]byte) }}

// encodePlainCall returns the params of the commonest request, a first round of
// a tool call with no _meta of the host's, or nil for any other. Encoding by
// reflection what every modern request says of the client costs more than all
// the rest of a small call, so here that is encoded once.
func (c *Conn) encodePlainCall(room []byte, call *Call) []byte {
	p, ok := call.Params.(*mcp.CallToolParams)
	if !ok || len(c.config.Sending) > 0 || len(p.Meta) > 0 || p.InputResponses != nil || p.RequestState != "" || !call.Detached || (call.Capabilities != nil && c.meta != nil) {
		return nil
	}
	arguments, isEncoded := p.Arguments.(stdjson.RawMessage)
	if p.Arguments == nil {
		arguments = emptyResult
	} else if !isEncoded {
		return nil
	}
	b := slices.Grow(room, len(p.Name)+len(arguments)+len(c.metaMembers)+80)
	b = json.AppendEscape(append(b, `{"name":`...), p.Name, 0)
	b = append(append(b, `,"arguments":`...), arguments...)
	b = append(append(b, `,"_meta":{`...), c.metaMembers...)
	if level := c.logLevel.Load(); level != nil {
		b = append(json.AppendEscape(append(b, `"`+mcp.MetaKeyLogLevel+`":`...), string(*level), 0), ',')
	}
	b = strconv.AppendInt(append(b, `"`+progressToken+`":`...), call.token, 10)
	return append(b, "}}"...)
}

// members returns the inside of meta's encoding, ready for another member to follow.
func members(meta mcp.Meta) []byte {
	encoded, err := marshal(meta)
	if err != nil || len(meta) == 0 {
		return nil
	}
	return append(encoded[1:len(encoded)-1], ',')
}
