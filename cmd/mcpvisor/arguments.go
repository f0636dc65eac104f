package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/mcpvisor/mcpvisor/internal/schema"
)

const maxStdin = 64 << 20

// arguments are a call's, as they were typed: an object, or pairs that still
// lack their types. Values stay raw, so that no number loses a digit.
type arguments struct {
	object map[string]json.RawMessage
	pairs  []pair
}

type pair struct{ key, value string }

func looksLikeJSON(word string) bool {
	word = strings.TrimSpace(word)
	return strings.HasPrefix(word, "{") || strings.HasPrefix(word, "[")
}

func looksLikeArguments(word string) bool {
	return word == "-" || looksLikeJSON(word) || strings.Contains(word, "=")
}

func readArguments(ctx context.Context, words []string, stdin io.Reader) (arguments, error) {
	switch {
	case len(words) == 1 && words[0] == "-":
		data, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(stdin, maxStdin+1)) })
		if err != nil {
			return arguments{}, exitNotSent.errorf("reading the arguments: %w", err)
		} else if len(data) > maxStdin {
			return arguments{}, errors.New("the arguments on stdin are over 64 MiB")
		}
		return parseObject(bytes.TrimPrefix(data, []byte("\ufeff")))
	case len(words) == 1 && looksLikeJSON(words[0]):
		return parseObject([]byte(words[0]))
	}
	var a arguments
	for i, word := range words {
		key, value, found := strings.Cut(word, "=")
		if !found || key == "" || looksLikeJSON(word) || !utf8.ValidString(word) {
			return a, fmt.Errorf("argument %d is not key=value in UTF-8: give such pairs, or one quoted JSON object, or - alone", i+1)
		}
		a.pairs = append(a.pairs, pair{key, value})
	}
	return a, nil
}

func parseObject(data []byte) (a arguments, err error) {
	err = json.Unmarshal(data, &a.object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return a, fmt.Errorf("the arguments are not valid JSON, at byte %d: %w", syntax.Offset, err)
	}
	if err != nil || a.object == nil || !utf8.Valid(data) {
		return a, errors.New(`the arguments must be a JSON object in UTF-8, such as {"key": "value"}`)
	}
	return a, nil
}

// forSchema returns the object to send, if it fits a tool's input schema. Any
// object fits one that is missing, or that cannot be checked against.
func (a arguments) forSchema(input json.RawMessage) (map[string]json.RawMessage, error) {
	var root shape
	_ = json.Unmarshal(input, &root.node) // A catalog's schema is an object, if there is one.
	root.root = root.node

	object, err := a.object, error(nil)
	if object == nil {
		object, err = typed(a.pairs, root)
	}
	if err == nil && input != nil {
		if err = schema.Check(input, object); errors.Is(err, schema.ErrUnusable) {
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the arguments do not fit the tool: %w\n%s", err, root.usage())
	}
	return object, nil
}

func typed(pairs []pair, root shape) (map[string]json.RawMessage, error) {
	values := map[string][]string{}
	for _, p := range pairs {
		values[p.key] = append(values[p.key], p.value)
	}
	object := map[string]json.RawMessage{}
	for _, p := range pairs {
		property, known := root.property(p.key)
		if !known {
			return nil, fmt.Errorf("it has no argument %q", p.key)
		}
		var err error
		if object[p.key], err = property.encode(values[p.key]); err != nil {
			return nil, fmt.Errorf("%q %w", p.key, err)
		}
	}
	return object, nil
}
