package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

type prompt struct {
	Server string `json:"server"`
	*mcp.Prompt
}

func (a *app) promptsCommand() *cobra.Command {
	return listing[prompt]{
		name:   "prompts",
		short:  "List the servers' prompts",
		fetch:  fetchPrompts,
		header: []string{"SERVER", "PROMPT", "ARGUMENTS", "DESCRIPTION"},
		row:    prompt.row,
	}.command(a)
}

func fetchPrompts(ctx context.Context, s *supervisor.Session) ([]prompt, error) {
	listed, err := collect(s.Prompts(ctx, nil))
	prompts := make([]prompt, len(listed))
	for i, p := range listed {
		prompts[i] = prompt{s.Name(), p}
	}
	return prompts, err
}

func (p prompt) row() []string {
	var arguments []string
	for _, argument := range p.Arguments {
		switch {
		case argument == nil:
		case argument.Required:
			arguments = append(arguments, argument.Name)
		default:
			arguments = append(arguments, "["+argument.Name+"]")
		}
	}
	return []string{p.Server, p.Name, cmp.Or(strings.Join(arguments, " "), "-"), firstLine(cmp.Or(p.Description, p.Title))}
}
