package main

import (
	"context"
	"errors"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

// exercise makes the requests that the scenario watches for.
func (s scenario) exercise(ctx context.Context, session *supervisor.Session) error {
	listing, err := session.ListTools(ctx, nil)
	if err != nil {
		return err
	}
	calls, err := s.calls(listing.Tools)
	if err != nil {
		return err
	}
	for _, call := range calls {
		_, failure := session.CallTool(ctx, call)
		err = errors.Join(err, failure)
	}
	if s.Name == "http-standard-headers" {
		err = errors.Join(err, readResources(ctx, session), getPrompts(ctx, session))
	}
	return err
}

// calls returns those that the scenario asks for, or else one of each tool.
func (s scenario) calls(tools []*mcp.Tool) ([]*mcp.CallToolParams, error) {
	switch {
	case s.ToolCalls != nil:
		return s.ToolCalls, nil
	case s.Name == "json-schema-ref-no-deref":
		return nil, nil
	case s.Name == "json-schema-2020-12-preservation":
		i := slices.IndexFunc(tools, func(t *mcp.Tool) bool { return t.Name == "json_schema_2020_12_tool" })
		if i < 0 {
			return nil, errors.New("the tool whose schema is to be echoed is not listed")
		}
		return []*mcp.CallToolParams{{Name: "json_schema_echo", Arguments: map[string]any{"schema": tools[i].InputSchema}}}, nil
	}
	var calls []*mcp.CallToolParams
	for _, tool := range tools {
		arguments, err := exampleArguments(tool)
		if err != nil {
			return nil, err
		}
		calls = append(calls, &mcp.CallToolParams{Name: tool.Name, Arguments: arguments})
	}
	return calls, nil
}

func exampleArguments(tool *mcp.Tool) (map[string]any, error) {
	var schema struct {
		Properties map[string]struct{ Type any }
	}
	if err := recast(tool.InputSchema, &schema); err != nil {
		return nil, err
	}
	arguments := map[string]any{}
	for name, property := range schema.Properties {
		switch property.Type {
		case "string":
			arguments[name] = "example"
		case "number", "integer":
			arguments[name] = 2
		case "boolean":
			arguments[name] = true
		}
	}
	return arguments, nil
}

func readResources(ctx context.Context, session *supervisor.Session) error {
	for resource, err := range session.Resources(ctx, nil) {
		if err == nil {
			_, err = session.ReadResource(ctx, &mcp.ReadResourceParams{URI: resource.URI})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func getPrompts(ctx context.Context, session *supervisor.Session) error {
	for prompt, err := range session.Prompts(ctx, nil) {
		if err == nil {
			_, err = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: prompt.Name})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
