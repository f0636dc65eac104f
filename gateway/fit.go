package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// The versions that brought a kind of content.
const firstWithAudio, firstWithLinks = "2025-03-26", "2025-06-18"

type object = map[string]any

// fit makes a listing valid in a client's version. A strict client, such as the
// TypeScript SDK's, refuses all servers' items for one that is not.
func (l listing) fit(version string) {
	for _, t := range l.tools {
		t.InputSchema = objectSchema(t.InputSchema)
		switch out, isSchema := t.OutputSchema.(object); {
		case out["type"] == "object":
			t.OutputSchema = objectSchema(out)
		case !isSchema, version < wire.FirstModern:
			t.OutputSchema = nil
		}
	}
	for _, p := range l.prompts {
		p.Arguments = withoutNil(p.Arguments)
	}
	for _, r := range l.resources {
		r.Name = cmp.Or(r.Name, r.URI)
	}
	for _, t := range l.templates {
		t.Name = cmp.Or(t.Name, t.URITemplate)
	}
}

// objectSchema returns a schema whose root has the shape that every version accepts.
func objectSchema(given any) object {
	schema, _ := given.(object)
	if schema == nil {
		schema = object{}
	}
	schema["type"] = "object"
	if _, ok := schema["$schema"].(string); !ok {
		delete(schema, "$schema")
	}
	properties, ok := schema["properties"].(object)
	if !ok {
		delete(schema, "properties")
	}
	for name, property := range properties {
		if allowed, isBool := property.(bool); isBool && !allowed {
			properties[name] = object{"not": object{}}
		} else if _, ok := property.(object); !ok {
			properties[name] = object{}
		}
	}
	if required, ok := schema["required"].([]any); ok {
		schema["required"] = slices.DeleteFunc(required, func(name any) bool { _, ok := name.(string); return !ok })
	} else {
		delete(schema, "required")
	}
	return schema
}

// withoutNil never returns nil, which would be encoded as null.
func withoutNil[T any](items []*T) []*T {
	if items == nil {
		return []*T{}
	}
	return slices.DeleteFunc(items, func(item *T) bool { return item == nil })
}

// fit makes a result valid in a client's version, so that one part does not cost it the rest.
func fit(result mcp.Result, version string) {
	eachBlock(result, func(block mcp.Content) mcp.Content { return fitBlock(block, version) })
	switch r := result.(type) {
	case *mcp.CallToolResult:
		if _, isObject := r.StructuredContent.(object); r.StructuredContent != nil && !isObject && version < wire.FirstModern {
			if encoded, err := json.Marshal(r.StructuredContent); err == nil && len(r.Content) == 0 {
				r.Content = []mcp.Content{&mcp.TextContent{Text: string(encoded)}}
			}
			r.StructuredContent = nil
		}
	case *mcp.ReadResourceResult:
		r.Contents, r.CacheScope = withoutNil(r.Contents), private.CacheScope
	case *mcp.CompleteResult:
		if r.Completion.Values == nil {
			r.Completion.Values = []string{}
		}
	}
}

func fitBlock(block mcp.Content, version string) mcp.Content {
	switch b := block.(type) {
	case *mcp.TextContent, *mcp.ImageContent:
		return block
	case *mcp.EmbeddedResource:
		if b.Resource != nil {
			return block
		}
	case *mcp.AudioContent:
		if version >= firstWithAudio {
			return block
		}
	case *mcp.ResourceLink:
		if version >= firstWithLinks {
			return block
		}
		return &mcp.TextContent{Text: fmt.Sprintf("[resource %q: %s]", b.Name, b.URI)}
	}
	return &mcp.TextContent{Text: "[omitted: content that this client cannot read]"}
}

// eachBlock replaces each block of content in a result.
func eachBlock(result mcp.Result, replace func(mcp.Content) mcp.Content) {
	switch r := result.(type) {
	case *mcp.CallToolResult:
		for i, block := range r.Content {
			r.Content[i] = replace(block)
		}
	case *mcp.GetPromptResult:
		for _, message := range r.Messages {
			message.Content = replace(message.Content)
		}
	}
}
