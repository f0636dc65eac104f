package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/schema"
	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
)

// checkQuestion refuses what cannot be put to a requester, and fills in the mode that old servers leave out.
func (s *setup) checkQuestion(question mcp.InputRequest) error {
	declared := s.config.Capabilities
	switch p := question.(type) {
	case *mcp.ElicitParams:
		if declared.Elicitation != nil {
			return checkElicitation(p)
		}
	case *mcp.CreateMessageWithToolsParams:
		if declared.Sampling != nil && len(p.Tools) == 0 {
			return nil
		}
	case *mcp.ListRootsParams:
		if declared.RootsV2 != nil {
			return nil
		}
	}
	return errors.New("the server asked for something that this client has not declared")
}

func checkElicitation(p *mcp.ElicitParams) error {
	switch p.Mode = cmp.Or(p.Mode, "form"); {
	case p.Mode == "form" && p.Message == "" && p.RequestedSchema == nil:
		return errors.New("a question is empty")
	case p.Mode == "url" && p.URL == "":
		return errors.New("a URL question has no URL")
	case p.Mode != "url" && p.Mode != "form":
		return fmt.Errorf("a question has the unknown mode %q", text.Head(p.Mode, 64))
	}
	return nil
}

// checkAnswer returns the answer as the server may be given it. It runs on the
// goroutine that answered, since it encodes the host's values.
func checkAnswer(question mcp.InputRequest, result mcp.Result) (mcp.Result, error) {
	checked, err := guard.Call(func() (mcp.Result, error) {
		switch r := result.(type) {
		case *mcp.ElicitResult:
			return checkElicited(question.(*mcp.ElicitParams), r)
		case *mcp.CreateMessageWithToolsResult:
			if r == nil || len(r.Content) == 0 {
				return nil, errors.New("it has no content")
			}
			checked := *r
			checked.Role = cmp.Or(r.Role, "assistant")
			return &checked, nil
		}
		return result, nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w answer: %w", messages.ErrInvalid, err)
	}
	return checked, nil
}

func checkElicited(p *mcp.ElicitParams, r *mcp.ElicitResult) (*mcp.ElicitResult, error) {
	switch {
	case r == nil:
		return nil, errors.New("it is nil")
	case r.Action != "accept" && r.Action != "decline" && r.Action != "cancel":
		return nil, fmt.Errorf(`its Action is %q, not "accept", "decline" or "cancel"`, r.Action)
	}
	checked := &mcp.ElicitResult{Action: r.Action, Meta: maps.Clone(r.Meta)}
	if r.Action != "accept" || p.Mode != "form" {
		return checked, nil
	}
	checked.Content = map[string]any{}
	form, _ := p.RequestedSchema.(map[string]any)
	fields, _ := form["properties"].(map[string]any)
	for name, field := range fields {
		if field, ok := field.(map[string]any); ok && field["default"] != nil {
			checked.Content[name] = field["default"]
		}
	}
	maps.Copy(checked.Content, r.Content)
	if form == nil {
		return checked, nil
	}
	// A schema that cannot be checked against is the server's own affair.
	if err := schema.Check(form, checked.Content); err != nil && !errors.Is(err, schema.ErrUnusable) {
		return nil, fmt.Errorf("it does not fit the requested schema: %w", err)
	}
	return checked, nil
}
