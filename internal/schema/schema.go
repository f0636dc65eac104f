// Package schema checks values against JSON Schemas that servers wrote. Its
// functions are pure, and fetch nothing.
package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// ErrUnusable means that the fault lies with the schema, not with the value.
var ErrUnusable = errors.New("the schema cannot be checked against")

// Check reports how value departs from schema. Both are JSON, in any Go form
// that encodes to it.
func Check(schema, value any) error {
	var tree, instance any
	var parsed jsonschema.Schema
	if err := convert(schema, &tree); err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	dropForeignPatterns(tree)
	if err := convert(tree, &parsed); err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	if err := convert(value, &instance); err != nil {
		return err
	}
	if err := affordable(tree, instance); err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	// The validator refuses dialects that it does not know, though the keywords
	// that servers use mean the same in all of them.
	if parsed.Schema != "http://json-schema.org/draft-07/schema#" {
		parsed.Schema = ""
	}
	resolved, err := parsed.Resolve(nil)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	if err := resolved.Validate(instance); err != nil {
		return errors.New(withoutValues(err.Error()))
	}
	return nil
}

var complaint = regexp.MustCompile(`^(?:validating (\S+): )+(?:(required: .*)|(unexpected additional properties)|(\w+))`)

// withoutValues keeps where a value fails and on which keyword. The validator
// also quotes the value, which may be what a person typed.
func withoutValues(message string) string {
	m := complaint.FindStringSubmatch(message)
	if m == nil {
		return "it does not match"
	}
	return fmt.Sprintf("at %s: %s", text.Head(m[1], 256), text.Head(cmp.Or(m[2], m[3], "it fails the keyword "+m[4]), 256))
}

// dropForeignPatterns removes the patterns that only JavaScript can read, such
// as those that look ahead, so that the rest of the schema can still be checked.
func dropForeignPatterns(node any) {
	switch node := node.(type) {
	case map[string]any:
		if pattern, ok := node["pattern"].(string); ok {
			if _, err := regexp.Compile(pattern); err != nil {
				delete(node, "pattern")
			}
		}
		for keyword, child := range node {
			if keyword != "const" && keyword != "enum" {
				dropForeignPatterns(child)
			}
		}
	case []any:
		for _, child := range node {
			dropForeignPatterns(child)
		}
	}
}

func convert[T any](from any, to *T) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
