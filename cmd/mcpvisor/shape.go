package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// maxBranches bounds the walk through a schema's references, which may be circular.
const maxBranches = 256

// A shape is a part of a JSON Schema that a server wrote, read only as far as is
// needed to give typed text a type. Whatever is malformed counts as absent.
type shape struct{ node, root map[string]any }

func (s shape) part(node any) shape {
	object, _ := node.(map[string]any)
	return shape{object, s.root}
}

func (s shape) text(keyword string) string {
	value, _ := s.node[keyword].(string)
	return value
}

func (s shape) list(keyword string) []any {
	values, _ := s.node[keyword].([]any)
	return values
}

// branches returns the shape, and those that it refers to or is made of.
func (s shape) branches() []shape {
	all := []shape{s}
	for i := 0; i < len(all) && len(all) < maxBranches; i++ {
		if pointer, local := strings.CutPrefix(all[i].text("$ref"), "#/"); local {
			target := s.part(s.root)
			for step := range strings.SplitSeq(pointer, "/") {
				target = s.part(target.node[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)])
			}
			all = append(all, target)
		}
		for _, branch := range slices.Concat(all[i].list("allOf"), all[i].list("anyOf"), all[i].list("oneOf")) {
			all = append(all, s.part(branch))
		}
	}
	return all
}

// types returns the JSON types that the shape allows, or none if it does not say.
func (s shape) types() []string {
	types := map[string]bool{}
	for _, b := range s.branches() {
		for _, name := range append([]any{b.node["type"]}, b.list("type")...) {
			if name, ok := name.(string); ok {
				types[name] = true
			}
		}
		if b.node["type"] == nil {
			for _, value := range b.list("enum") {
				types[typeOf(value)] = true
			}
			if value, ok := b.node["const"]; ok {
				types[typeOf(value)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(types))
}

func typeOf(value any) string {
	switch value := value.(type) {
	case string:
		return "string"
	case bool:
		return "boolean"
	case float64:
		if value == math.Trunc(value) {
			return "integer"
		}
		return "number"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "null"
}

func (s shape) properties() map[string]shape {
	all := map[string]shape{}
	for _, b := range slices.Backward(s.branches()) {
		for name, node := range s.part(b.node["properties"]).node {
			all[name] = s.part(node)
		}
	}
	return all
}

// property takes a name that the schema neither lists nor invites for a typo.
func (s shape) property(name string) (_ shape, known bool) {
	listed := s.properties()
	if property, ok := listed[name]; ok {
		return property, true
	}
	others := s.node["additionalProperties"]
	invited := others != nil && others != false || s.node["patternProperties"] != nil
	return s.part(others), invited || len(listed) == 0
}

func (s shape) requires(name string) bool { return slices.Contains(s.list("required"), any(name)) }

// names returns those of the properties, the required ones first.
func (s shape) names() []string {
	var required, optional []string
	for _, name := range slices.Sorted(maps.Keys(s.properties())) {
		if s.requires(name) {
			required = append(required, name)
		} else {
			optional = append(optional, name)
		}
	}
	return append(required, optional...)
}

func (s shape) items() shape {
	for _, b := range s.branches() {
		if items, ok := b.node["items"]; ok {
			return s.part(items)
		}
	}
	return s.part(nil)
}

// encode gives what was typed for one key its type. A word is JSON if the shape
// allows that JSON's type, else a string, and else an item of an array.
func (s shape) encode(words []string) (json.RawMessage, error) {
	types := s.types()
	if len(words) == 1 {
		if value, ok := encodeWord(words[0], types); ok {
			return value, nil
		}
	}
	switch {
	case slices.Contains(types, "array") && len(words) == 1 && strings.HasPrefix(words[0], "["):
		return nil, errors.New("begins like an array, but is not valid JSON")
	case !slices.Contains(types, "array") && len(words) > 1:
		return nil, errors.New("is given more than once, but is no array")
	case !slices.Contains(types, "array"):
		return nil, fmt.Errorf("must be of type %s", text.Line(strings.Join(types, " or ")))
	}
	types = s.items().types()
	items := make([]json.RawMessage, len(words))
	for i, word := range words {
		var ok bool
		if items[i], ok = encodeWord(word, types); !ok {
			return nil, fmt.Errorf("must have items of type %s", text.Line(strings.Join(types, " or ")))
		}
	}
	return json.Marshal(items)
}

func encodeWord(word string, types []string) (json.RawMessage, bool) {
	allows := func(name string) bool { return len(types) == 0 || slices.Contains(types, name) }
	var value any
	if json.Unmarshal([]byte(word), &value) == nil {
		if t := typeOf(value); t != "string" && allows(t) || t == "integer" && allows("number") {
			return json.RawMessage(word), true
		}
	}
	encoded, err := json.Marshal(word)
	return encoded, err == nil && allows("string")
}

// usage describes the properties to a person, escaped.
func (s shape) usage() string {
	properties := s.properties()
	if len(properties) == 0 {
		return "It lists no arguments."
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, name := range s.names() {
		p := properties[name]
		kind := cmp.Or(strings.Join(p.types(), " or "), "any")
		if values := p.list("enum"); values != nil {
			kind = fmt.Sprint("one of ", values)
		}
		if s.requires(name) {
			kind += ", required"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", text.Line(name), text.Line(kind), text.Line(firstLine(p.text("description"))))
	}
	_ = table.Flush() // A strings.Builder does not fail.
	return "It takes:\n" + strings.TrimRight(b.String(), " \n")
}
