package catalog

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

const closedNote = "No other properties are allowed."

func forGemini(root object, size int) {
	s := surveyOf(root)
	if !s.scoped && (!s.refers || newInliner(root, size).inline(root, 0)) {
		walk(root, dropDefinitions)
	}
	s = surveyOf(root)
	s.rewriteForGemini(root, !s.refers && !s.unevaluated)
}

// rewriteForGemini works in place. Where mayWiden is set, letting node accept
// more cannot make the whole schema accept less.
func (s survey) rewriteForGemini(node object, mayWiden bool) {
	delete(node, "$schema")
	if !s.crossed["const"] {
		constToEnum(node)
	}
	if branches := listOf(node["oneOf"]); !s.crossed["oneOf"] && !has(node, "anyOf") && exclusive(node, branches) {
		node["anyOf"] = branches
		delete(node, "oneOf")
	}
	switch others := node["additionalProperties"]; {
	case others == false && mayWiden:
		description, _ := node["description"].(string)
		node["description"] = strings.TrimPrefix(description+"\n"+closedNote, "\n")
		delete(node, "additionalProperties")
	case allowsAll(others) && !s.unevaluated && !s.crossed["additionalProperties"]:
		delete(node, "additionalProperties")
	}
	for below, sub := range subschemas(node) {
		s.rewriteForGemini(sub, mayWiden && !slices.Contains([]string{"not", "if", "oneOf", "contains"}, below.keyword))
	}
}

func constToEnum(node object) {
	value, ok := node["const"]
	same := func(other any) bool { return reflect.DeepEqual(other, value) }
	if !ok || (has(node, "enum") && !slices.ContainsFunc(listOf(node["enum"]), same)) {
		return
	}
	node["enum"] = []any{value}
	delete(node, "const")
	if !has(node, "type") {
		node["type"] = typeOf(value)
	}
}

// exclusive reports whether it is plain that no value fits two of the branches
// below parent: those that share a type differ in their values, or in a tag.
func exclusive(parent object, branches []any) bool {
	if len(branches) == 0 {
		return false
	}
	allowed := possibleTypes(parent)
	byType := map[string][]object{}
	for _, each := range branches {
		branch, ok := each.(object)
		if !ok {
			return false
		}
		for _, name := range possibleTypes(branch) {
			if slices.Contains(allowed, name) {
				byType[name] = append(byType[name], branch)
			}
		}
	}
	for name, rivals := range byType {
		if len(rivals) > 1 && !distinctValues(rivals) && (name != "object" || !distinctTags(rivals)) {
			return false
		}
	}
	return true
}

// possibleTypes returns the types of value that a schema may accept, with
// integers counted as numbers.
func possibleTypes(node object) []string {
	named := slices.Clone(typesOf(node))
	if len(named) == 0 {
		for _, value := range valuesOf(node) {
			named = append(named, typeOf(value))
		}
	}
	if slices.Contains(named, "integer") {
		named = append(named, "number")
	}
	return slices.DeleteFunc([]string{"null", "boolean", "number", "string", "array", "object"}, func(name string) bool {
		return len(named) > 0 && !slices.Contains(named, any(name))
	})
}

func distinctValues(rivals []object) bool {
	seen := map[string]bool{}
	for _, rival := range rivals {
		values := valuesOf(rival)
		if len(values) == 0 {
			return false
		}
		for _, value := range values {
			key := string(appendCanonical(nil, value))
			if seen[key] {
				return false
			}
			seen[key] = true
		}
	}
	return true
}

// distinctTags reports whether all rivals require one property, each with
// values of its own. It tries few candidates, which keeps the cost linear.
func distinctTags(rivals []object) bool {
	tries := 8
	for _, each := range listOf(rivals[0]["required"]) {
		name, ok := each.(string)
		if !ok || valuesOf(property(rivals[0], name)) == nil {
			continue
		}
		var tags []object
		for _, rival := range rivals {
			if !slices.Contains(listOf(rival["required"]), each) {
				break
			}
			tags = append(tags, property(rival, name))
		}
		if len(tags) == len(rivals) && distinctValues(tags) {
			return true
		}
		if tries--; tries == 0 {
			break
		}
	}
	return false
}

func property(node object, name string) object {
	properties, _ := node["properties"].(object)
	found, _ := properties[name].(object)
	return found
}

// valuesOf returns the only values that a schema accepts, if it lists them.
func valuesOf(node object) []any {
	if value, ok := node["const"]; ok {
		return []any{value}
	}
	return listOf(node["enum"])
}

func typeOf(tree any) string {
	switch tree.(type) {
	case object:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case json.Number:
		return "number"
	case bool:
		return "boolean"
	default:
		return "null"
	}
}
