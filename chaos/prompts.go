package chaos

import (
	"encoding/json"
	"slices"
	"strings"
)

const greetPrompt = "greet"

func (inc *incarnation) prompts() []string {
	return inc.offered(promptsChanged, greetPrompt, "plain", "spare")
}

func (c *call) addPrompt(s step) error { return c.add(promptsChanged, s.text) }

func describePrompt(name string) object {
	prompt := object{"name": name, "description": "Says one line."}
	if name == greetPrompt {
		prompt["arguments"] = []object{{"name": "name", "required": true}}
	}
	return prompt
}

func (s *session) getPrompt(r *request) error {
	name := r.params.Name
	if !slices.Contains(s.inc.prompts(), name) {
		return failure(codeInvalidParams, "unknown prompt %q", name)
	}
	text := "prompt " + name
	if name == greetPrompt {
		var p struct {
			Arguments map[string]string `json:"arguments"`
		}
		if json.Unmarshal(r.raw, &p) != nil || p.Arguments["name"] == "" {
			return failure(codeInvalidParams, `prompt %q needs the argument "name"`, name)
		}
		text = "hello " + p.Arguments["name"]
	}
	return s.reply(r, object{"messages": []object{userSays(text)}})
}

func (s *session) complete(r *request) error {
	values := slices.DeleteFunc([]string{"alice", "alina", "bob"}, func(value string) bool {
		return !strings.HasPrefix(value, r.params.Argument.Value)
	})
	return s.reply(r, object{"completion": object{"values": values, "total": len(values), "hasMore": false}})
}
