package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"charm.land/huh/v2"
	"charm.land/lipgloss/v2"

	"github.com/mcpvisor/mcpvisor/internal/schema"
	"github.com/mcpvisor/mcpvisor/internal/text"
)

// A form is a question's requested schema as controls on a terminal.
type form []*field

type field struct {
	shape
	name     string
	required bool
	control  huh.Field
	// value returns what the control holds, or nil for no answer.
	value func() (any, error)
}

func newForm(requested any) form {
	root := shape{}.part(requested)
	root.root = root.node
	var all form
	properties := root.properties()
	for _, name := range root.names() {
		f := &field{shape: properties[name], name: name, required: root.requires(name)}
		switch {
		case f.text("type") == "array" && f.items().options() != nil:
			f.asMultiSelect(f.items().options())
		case f.options() != nil:
			f.asSelect(f.options())
		case f.text("type") == "boolean":
			f.asSelect([]option{{"Yes", true}, {"No", false}})
		default:
			f.asInput()
		}
		all = append(all, f)
	}
	return all
}

// pages gives each field a page, so that a long form fits any terminal.
func (all form) pages() []*huh.Group {
	pages := make([]*huh.Group, len(all))
	for i, f := range all {
		pages[i] = huh.NewGroup(f.control).Title(fmt.Sprintf("Field %d of %d", i+1, len(all)))
	}
	return pages
}

// review shows content as the server would get it, escaped.
func (all form) review(content map[string]any) string {
	var review strings.Builder
	review.WriteString("Your answers:\n")
	for _, f := range all {
		if value, ok := content[f.name]; ok {
			encoded, _ := json.Marshal(value) // It came from JSON, or is JSON.
			fmt.Fprintf(&review, "  %s: %s\n", text.Line(f.name), text.Line(string(encoded)))
		}
	}
	return review.String()
}

func (all form) content() (map[string]any, error) {
	content := map[string]any{}
	for _, f := range all {
		if value, err := f.value(); err != nil {
			return nil, fmt.Errorf("%q: %w", f.name, err)
		} else if value != nil {
			content[f.name] = value
		}
	}
	return content, nil
}

type option struct {
	label string
	value any
}

func (s shape) options() []option {
	var options []option
	names := s.list("enumNames")
	for i, value := range s.list("enum") {
		label := value
		if i < len(names) {
			label = names[i]
		}
		options = append(options, option{fmt.Sprint(label), value})
	}
	for _, node := range slices.Concat(s.list("oneOf"), s.list("anyOf")) {
		if titled := s.part(node); titled.node["const"] != nil {
			options = append(options, option{cmp.Or(titled.text("title"), fmt.Sprint(titled.node["const"])), titled.node["const"]})
		}
	}
	return options
}

// numbered returns the options by index, and the indices of those that are preset.
func numbered(options []option, preset ...any) (all []huh.Option[int], chosen []int) {
	for i, o := range options {
		all = append(all, huh.NewOption(text.Line(o.label), i))
		if slices.ContainsFunc(preset, func(value any) bool { return reflect.DeepEqual(value, o.value) }) {
			chosen = append(chosen, i)
		}
	}
	return all, chosen
}

func (f *field) asSelect(options []option) {
	if !f.required && f.node["default"] == nil {
		options = slices.Insert(options, 0, option{label: "(no answer)"})
	}
	all, preset := numbered(options, f.node["default"])
	chosen := cmp.Or(preset...)
	f.control = huh.NewSelect[int]().Title(f.title()).Description(f.help()).Value(&chosen).Options(all...)
	f.value = func() (any, error) { return options[chosen].value, nil }
}

func (f *field) asMultiSelect(options []option) {
	all, chosen := numbered(options, f.list("default")...)
	parse := func(indices []int) (any, error) {
		if len(indices) == 0 && !f.required && f.node["default"] == nil {
			return nil, nil
		}
		values := make([]any, len(indices))
		for i, index := range indices {
			values[i] = options[index].value
		}
		return values, f.check(values)
	}
	// Left to itself, huh takes the lines of the title and the help from those of the options.
	height := len(all) + lipgloss.Height(f.title()) + lipgloss.Height(f.help())
	f.control = huh.NewMultiSelect[int]().Title(f.title()).Description(f.help()).
		Value(&chosen).Options(all...).Height(height).Validate(validator(parse))
	f.value = func() (any, error) { return parse(chosen) }
}

func (f *field) asInput() {
	typed := f.shownDefault()
	f.control = huh.NewInput().Title(f.title()).Description(f.help()).Value(&typed).Validate(validator(f.parse))
	f.value = func() (any, error) { return f.parse(typed) }
}

func validator[T any](parse func(T) (any, error)) func(T) error {
	return func(entered T) error {
		_, err := parse(entered)
		return err
	}
}

func (f *field) shownDefault() string {
	switch preset := f.node["default"].(type) {
	case nil:
		return ""
	case string:
		return text.Line(preset)
	default:
		encoded, _ := json.Marshal(preset) // It was decoded from JSON.
		return text.Line(string(encoded))
	}
}

func (f *field) parse(typed string) (any, error) {
	preset := f.node["default"]
	switch {
	case preset != nil && typed == f.shownDefault():
		return preset, f.check(preset)
	case typed == "" && f.required:
		return nil, errors.New("an answer is required")
	case typed == "" && preset == nil:
		return nil, nil
	}
	// An emptied field goes on to be checked: left out, it would get its default back.
	encoded, err := f.encode([]string{typed})
	if err != nil {
		return nil, fmt.Errorf("it %w", err)
	}
	if format, ok := formats[f.text("format")]; ok && !format.matches(typed) {
		return nil, errors.New("it must be " + format.example)
	}
	return encoded, f.check(encoded)
}

func (f *field) check(value any) error {
	if err := schema.Check(f.node, value); err != nil && !errors.Is(err, schema.ErrUnusable) {
		return errors.New("it does not fit: " + cmp.Or(f.limits(), text.Line(err.Error())))
	}
	return nil
}

func (f *field) title() string {
	title := text.Line(cmp.Or(f.text("title"), f.name))
	if f.required {
		title += " (required)"
	}
	return title
}

func (f *field) help() string {
	return strings.TrimSpace(text.Line(strings.Join(strings.Fields(f.text("description")), " ")) + "\n" + f.limits())
}

func (f *field) limits() string {
	var limits []string
	if format, ok := formats[f.text("format")]; ok {
		limits = append(limits, format.example)
	}
	for _, limit := range []struct{ keyword, phrase string }{
		{"minLength", "at least %v characters"}, {"maxLength", "at most %v characters"}, {"pattern", "matching %v"},
		{"minimum", "at least %v"}, {"maximum", "at most %v"},
		{"minItems", "choose at least %v"}, {"maxItems", "choose at most %v"},
	} {
		if value, ok := f.node[limit.keyword]; ok {
			limits = append(limits, fmt.Sprintf(limit.phrase, value))
		}
	}
	return text.Line(strings.Join(limits, ", "))
}

var formats = map[string]struct {
	example string
	matches func(string) bool
}{
	"email": {"an address such as name@example.com", func(s string) bool {
		address, err := mail.ParseAddress(s)
		return err == nil && address.Address == s
	}},
	"uri": {"a URI such as https://example.com", func(s string) bool {
		u, err := url.Parse(s)
		return err == nil && u.IsAbs()
	}},
	"date":      {"a date such as 2030-01-31", isTime(time.DateOnly)},
	"date-time": {"a time such as 2030-01-31T09:00:00Z", isTime(time.RFC3339)},
}

func isTime(layout string) func(string) bool {
	return func(s string) bool {
		_, err := time.Parse(layout, s)
		return err == nil
	}
}
