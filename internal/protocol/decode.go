package protocol

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
)

// UndecodedKey is where, in the _meta of the text that replaces it, a content
// block that could not be decoded is kept as it came.
const UndecodedKey = "mcpvisor/undecoded"

// The decoder has no depth limit of its own, so what it is given has passed the link's.
const exactKeys = json.DontMatchCaseInsensitiveStructFields | json.DontCopyRawMessage

func unmarshal(data []byte, v any) error { return parse(data, v, exactKeys) }

// unmarshalExact keeps numbers as they were written.
func unmarshalExact(data []byte, v any) error { return parse(data, v, exactKeys|json.UseNumber) }

func parse(data []byte, v any, flags json.ParseFlags) error {
	rest, err := json.Parse(data, v, flags)
	if err == nil && len(rest) > 0 {
		return errors.New("text follows the JSON value")
	}
	return err
}

// decode turns a raw result into the type that empty has.
func (t *tap) decode(ctx context.Context, method string, raw []byte, empty mcp.Result, call *Call) (result mcp.Result, err error) {
	config := t.conn.config
	if string(raw) == "null" && method != methodCallTool {
		raw = emptyResult
	}
	switch {
	case len(raw) == 0 || raw[0] != '{':
		err = errors.New("it is not an object")
	case empty == nil:
		// The reply came just as the SDK stopped waiting.
		return nil, cmp.Or(context.Cause(ctx), context.Cause(t.life))
	default:
		result, err = decodeResult(raw, empty, &call.page, config.MaxItems)
	}
	if err != nil && !errors.Is(err, messages.ErrLimit) && !errors.Is(err, messages.ErrProtocol) {
		err = fmt.Errorf("%w: the result cannot be decoded: %s", messages.ErrProtocol, config.Secrets.Mask(reason(err)))
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// reason words a decoder's error without the excerpt that it carries, which may
// hold what the call's arguments did.
func reason(err error) string {
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("%s is not a %v", cmp.Or(text.Head(mistyped.Field, 128), "a value"), mistyped.Type)
	}
	if errors.As(err, new(*json.SyntaxError)) {
		return "it is not valid JSON"
	}
	return text.Head(err.Error(), 256)
}

func decodeResult(raw []byte, empty mcp.Result, notes *pageNotes, maxItems int) (mcp.Result, error) {
	switch result := empty.(type) {
	case *mcp.CallToolResult:
		return decodeToolResult(raw, maxItems)
	case *mcp.GetPromptResult:
		return decodePrompt(raw, maxItems)
	case *mcp.ListToolsResult:
		return result, decodePage(raw, messages.Tools, notes, &result.Tools)
	case *mcp.ListPromptsResult:
		return result, decodePage(raw, messages.Prompts, notes, &result.Prompts)
	case *mcp.ListResourcesResult:
		return result, decodePage(raw, messages.Resources, notes, &result.Resources)
	case *mcp.ListResourceTemplatesResult:
		return result, decodePage(raw, messages.ResourceTemplates, notes, &result.ResourceTemplates)
	case *mcp.ReadResourceResult:
		var head resultHead
		if err := unmarshal(raw, &head); err != nil {
			return nil, err
		}
		if err := head.check(); err != nil {
			return nil, err
		}
	}
	return empty, unmarshal(raw, empty)
}

// resultHead is the part of a result that says what kind it is.
type resultHead struct {
	ResultType string          `json:"resultType"`
	Task       json.RawMessage `json:"task"`
	Meta       mcp.Meta        `json:"_meta"`
}

func (h *resultHead) needsInput() bool { return h.ResultType == "input_required" }

// check refuses the kinds that the SDK would take for an empty success.
func (h *resultHead) check() error {
	switch {
	case h.ResultType == "task", h.ResultType == "" && bytes.HasPrefix(h.Task, []byte("{")):
		return fmt.Errorf("%w: the server started a task, and this client does not support tasks", messages.ErrProtocol)
	case h.ResultType != "" && h.ResultType != "complete" && !h.needsInput():
		return fmt.Errorf("%w: the result has the unknown type %q", messages.ErrProtocol, text.Head(h.ResultType, 64))
	}
	return nil
}

func decodeToolResult(raw []byte, maxBlocks int) (mcp.Result, error) {
	var wire struct {
		resultHead
		Content           []json.RawMessage `json:"content"`
		StructuredContent json.RawMessage   `json:"structuredContent"`
		IsError           bool              `json:"isError"`
	}
	if err := unmarshal(raw, &wire); err != nil {
		return nil, err
	}
	if err := cmp.Or(wire.check(), checkCount(len(wire.Content), maxBlocks)); err != nil {
		return nil, err
	}
	result := &mcp.CallToolResult{Meta: wire.Meta, IsError: wire.IsError, Content: make([]mcp.Content, len(wire.Content))}
	if wire.needsInput() {
		return result, result.UnmarshalJSON(raw)
	}
	for i, block := range wire.Content {
		result.Content[i] = decodeBlock(block)
	}
	if len(wire.StructuredContent) > 0 && string(wire.StructuredContent) != "null" {
		return result, unmarshalExact(wire.StructuredContent, &result.StructuredContent)
	}
	return result, nil
}

func decodePrompt(raw []byte, maxMessages int) (mcp.Result, error) {
	var wire struct {
		resultHead
		Description string `json:"description"`
		Messages    []struct {
			Role    mcp.Role        `json:"role"`
			Content json.RawMessage `json:"content"`
		} `json:"messages"`
	}
	if err := unmarshal(raw, &wire); err != nil {
		return nil, err
	}
	if err := cmp.Or(wire.check(), checkCount(len(wire.Messages), maxMessages)); err != nil {
		return nil, err
	}
	result := &mcp.GetPromptResult{Meta: wire.Meta, Description: wire.Description, Messages: make([]*mcp.PromptMessage, len(wire.Messages))}
	if wire.needsInput() {
		return result, result.UnmarshalJSON(raw)
	}
	for i, m := range wire.Messages {
		result.Messages[i] = &mcp.PromptMessage{Role: m.Role, Content: decodeBlock(m.Content)}
	}
	return result, nil
}

func checkCount(blocks, limit int) error {
	if blocks > limit {
		return fmt.Errorf("%w: the result has more than %d content blocks (Policy.MaxItems)", messages.ErrLimit, limit)
	}
	return nil
}

// decodeBlock decodes one block of content. One that cannot be decoded becomes
// a text that says so, and costs the others nothing.
func decodeBlock(raw []byte) mcp.Content {
	var block struct {
		Type        string           `json:"type"`
		Text        string           `json:"text"`
		Meta        mcp.Meta         `json:"_meta"`
		Annotations *mcp.Annotations `json:"annotations"`
	}
	if unmarshal(raw, &block) == nil && block.Type == "text" {
		return &mcp.TextContent{Text: block.Text, Meta: block.Meta, Annotations: block.Annotations}
	}
	// A prompt message is the SDK's way in to the decoder of a single block.
	var holder mcp.PromptMessage
	if holder.UnmarshalJSON(slices.Concat([]byte(`{"content":`), raw, []byte("}"))) == nil {
		return holder.Content
	}
	var kept any
	_ = unmarshalExact(raw, &kept)
	return &mcp.TextContent{
		Text: fmt.Sprintf("[omitted: content of type %q that this client cannot read]", text.Head(block.Type, 64)),
		Meta: mcp.Meta{UndecodedKey: kept},
	}
}
