package schema

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
)

// The validator follows references without bound: a cycle overflows the stack,
// which nothing can recover from, and a few lines of allOf take years. So its
// walk is rehearsed first, generously, on a budget in proportion to the input.
const (
	stepsPerNode = 64
	maxNesting   = 4000
)

var errCostly = errors.New("its references are circular, or multiply without bound")

func affordable(schema, instance any) error {
	if uses(schema, "$ref")+uses(schema, "$dynamicRef") == 0 {
		return nil
	}
	root, _ := schema.(map[string]any)
	if _, named := root["$id"]; uses(schema, "$id") > 1 || (!named && uses(schema, "$id") > 0) {
		return errors.New("it nests an $id, below which references mean something else")
	}
	w := rehearsal{root: schema, steps: stepsPerNode * (size(schema) + size(instance))}
	return w.visit(schema, instance, 0)
}

type rehearsal struct {
	root  any
	steps int
}

func (w *rehearsal) visit(schema, instance any, nesting int) error {
	if w.steps--; w.steps < 0 || nesting > maxNesting {
		return errCostly
	}
	if list, ok := schema.([]any); ok {
		for _, each := range list {
			if err := w.visit(each, instance, nesting+1); err != nil {
				return err
			}
		}
	}
	keywords, _ := schema.(map[string]any)
	for keyword, sub := range keywords {
		if err := w.apply(keyword, sub, instance, nesting+1); err != nil {
			return err
		}
	}
	return nil
}

func (w *rehearsal) apply(keyword string, sub, instance any, nesting int) (err error) {
	visit := func(schema, instance any) {
		if err == nil {
			err = w.visit(schema, instance, nesting)
		}
	}
	named, _ := sub.(map[string]any)
	object, _ := instance.(map[string]any)
	array, _ := instance.([]any)
	switch keyword {
	case "$ref":
		ref, _ := sub.(string)
		target, ok := Resolve(w.root, ref)
		if !ok {
			return errors.New("it refers to something other than a part of itself")
		}
		visit(target, instance)
	case "$dynamicRef":
		return errors.New("it uses $dynamicRef")
	case "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
		visit(sub, instance)
	case "dependentSchemas", "dependencies":
		for _, each := range named {
			visit(each, instance)
		}
	case "properties":
		for name, value := range object {
			visit(named[name], value)
		}
	case "patternProperties":
		for _, each := range named {
			for _, value := range object {
				visit(each, value)
			}
		}
	case "additionalProperties", "unevaluatedProperties":
		for _, value := range object {
			visit(sub, value)
		}
	case "propertyNames":
		for name := range object {
			visit(sub, name)
		}
	case "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains":
		for _, value := range array {
			visit(sub, value)
		}
	}
	return err
}

// Resolve returns the part of root that a reference such as "#/$defs/x" points
// to. It fails for every other kind of reference.
func Resolve(root any, ref string) (target any, ok bool) {
	pointer, err := url.PathUnescape(ref)
	if err != nil || (pointer != "#" && !strings.HasPrefix(pointer, "#/")) {
		return nil, false
	}
	target = root
	for _, step := range strings.Split(pointer, "/")[1:] {
		step = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		switch node := target.(type) {
		case map[string]any:
			target, ok = node[step]
		case []any:
			i, err := strconv.Atoi(step)
			if ok = err == nil && i >= 0 && i < len(node); ok {
				target = node[i]
			}
		default:
			ok = false
		}
		if !ok {
			return nil, false
		}
	}
	return target, true
}

// count returns the number of nodes in a JSON value whose key, or "" for none, matches.
func count(value any, matches func(key string, value any) bool) int {
	n := 0
	each := func(key string, child any) {
		if matches(key, child) {
			n++
		}
		n += count(child, matches)
	}
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			each(key, child)
		}
	case []any:
		for _, child := range value {
			each("", child)
		}
	}
	return n
}

func size(value any) int { return 1 + count(value, func(string, any) bool { return true }) }

// uses counts the places where a schema gives keyword a string.
func uses(schema any, keyword string) int {
	return count(schema, func(key string, value any) bool {
		_, isString := value.(string)
		return key == keyword && isString
	})
}
