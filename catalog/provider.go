package catalog

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
)

// Provider is a maker of models, whose API takes only part of JSON Schema. A
// value other than the constants refuses nothing.
type Provider int

const (
	// OpenAI needs "properties" on every object.
	OpenAI Provider = iota + 1
	// Anthropic refuses "allOf", "anyOf" and "oneOf" at the root.
	Anthropic
	// Gemini refuses "$ref", "$schema", "additionalProperties", "const" and "oneOf" at any depth.
	Gemini
)

func (p Provider) String() string {
	switch p {
	case OpenAI:
		return "OpenAI"
	case Anthropic:
		return "Anthropic"
	case Gemini:
		return "Gemini"
	default:
		return "Provider(" + strconv.Itoa(int(p)) + ")"
	}
}

// Refusal is a keyword that a provider refuses, or for OpenAI's "properties"
// one that it misses.
type Refusal struct {
	Keyword string `json:"keyword"`
	// Path is a JSON Pointer to the keyword, such as /properties/unit/const.
	Path string `json:"path"`
}

var errNotSchema = errors.New("catalog: the schema is not a JSON object")

// Refusals returns what the provider refuses in a schema, at any depth, in a
// fixed order. The report ends once its paths come to a mebibyte. It is an
// error if the schema is no JSON object.
func (p Provider) Refusals(schema json.RawMessage) ([]Refusal, error) {
	root, ok := decodeObject(schema)
	if !ok {
		return nil, errNotSchema
	}
	return p.refusals(root), nil
}

// Convert rewrites a schema to do without what the provider refuses, where its
// meaning can be kept. What cannot be rewritten stays, and is returned as by
// [Provider.Refusals].
//
// The result accepts exactly the values that the original does, with one
// exception: for Gemini, "additionalProperties": false is said in the
// description instead, and left to the server to enforce.
func (p Provider) Convert(schema json.RawMessage) (json.RawMessage, []Refusal, error) {
	root, ok := decodeObject(schema)
	if !ok {
		return nil, nil, errNotSchema
	}
	switch p {
	case OpenAI:
		walk(root, addProperties)
	case Anthropic:
		root = forAnthropic(root, len(schema))
	case Gemini:
		forGemini(root, len(schema))
	}
	return encode(root), p.refusals(root), nil
}

// For returns the catalog with every input schema converted by
// [Provider.Convert], and by name the tools that the provider still refuses.
// Names, digests and output schemas stay as they are.
func (c *Catalog) For(p Provider) (*Catalog, map[string][]Refusal) {
	entries := make([]*entry, len(c.list()))
	refused := map[string][]Refusal{}
	for i, e := range c.list() {
		t := e.Tool
		var remaining []Refusal
		t.InputSchema, remaining, _ = p.Convert(t.InputSchema) // New has made it an object
		if len(remaining) > 0 {
			refused[t.Name] = remaining
		}
		entries[i] = newEntry(t)
	}
	return from(entries), refused
}

func decodeObject(data []byte) (object, bool) {
	tree, _ := decode(data)
	root, ok := tree.(object)
	return root, ok
}

// Many keywords below one long name would make a report quadratic in the schema.
const maxReport = 1 << 20

func (p Provider) refusals(root object) (found []Refusal) {
	var path []byte
	room := maxReport
	var visit func(node object)
	visit = func(node object) {
		here := len(path)
		for _, keyword := range p.refuses(node, here == 0) {
			if room > 0 {
				found = append(found, Refusal{keyword, string(path) + "/" + keyword})
				room -= here + 1 + len(keyword)
			}
		}
		for s, sub := range subschemas(node) {
			path = s.appendTo(path[:here])
			visit(sub)
		}
	}
	visit(root)
	return found
}

var combinators = []string{"allOf", "anyOf", "oneOf"}

// refuses returns the offending keywords of one schema, without those below it.
func (p Provider) refuses(node object, atRoot bool) []string {
	switch {
	case p == OpenAI && lacksProperties(node):
		return []string{"properties"}
	case p == Anthropic && atRoot:
		return among(node, combinators...)
	case p == Gemini:
		return among(node, "$ref", "$schema", "additionalProperties", "const", "oneOf")
	default:
		return nil
	}
}

// among returns those of the keywords that a schema has.
func among(node object, keywords ...string) (found []string) {
	for _, keyword := range keywords {
		if has(node, keyword) {
			found = append(found, keyword)
		}
	}
	return found
}

func lacksProperties(node object) bool {
	return node["properties"] == nil && slices.Contains(typesOf(node), "object")
}

func addProperties(node object) {
	if lacksProperties(node) {
		node["properties"] = object{}
	}
}
