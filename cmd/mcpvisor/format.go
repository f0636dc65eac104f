package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// resultJSON writes a value so that it decodes unchanged, and yet holds nothing
// that a terminal would act on.
func (c *console) resultJSON(ctx context.Context, value any) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return exitOutput.errorf("encoding the result: %w", err)
	}
	for _, r := range encoded.String() {
		if r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return c.result(ctx, safe.String())
}

// resultList writes items as a JSON array, or as a table with one line for each.
// Only a terminal gets the table's header, so that a pipe can count its lines.
func resultList[T any](ctx context.Context, c *console, asJSON bool, items []T, header []string, row func(T) []string) error {
	if asJSON {
		return c.resultJSON(ctx, append([]T{}, items...))
	}
	var aligned, out strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	if c.stdout.terminal && len(items) > 0 {
		fmt.Fprintln(table, strings.Join(header, "\t"))
	}
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = text.Line(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A strings.Builder does not fail.
	for line := range strings.Lines(aligned.String()) {
		out.WriteString(c.stdout.fit(strings.TrimRight(line, " \n")) + "\n")
	}
	return c.result(ctx, out.String())
}

func firstLine(s string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(s), "\n")
	return strings.TrimSpace(line)
}

// quoted escapes text from outside, and marks each of its lines as such.
func quoted(indent, s string) string {
	mark := indent + "| "
	return mark + strings.ReplaceAll(text.Block(strings.Trim(s, "\r\n")), "\n", "\n"+mark)
}

// shellWords joins words as a person would type them.
func shellWords(words ...string) string {
	typed := make([]string, len(words))
	for i, word := range words {
		if typed[i] = word; word == "" || strings.ContainsAny(word, " \t\n'\"$&;|<>()`") {
			typed[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(typed, " ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// some names the first few of many.
func some(names []string) string {
	const most = 20
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", text.Line(strings.Join(names[:most], ", ")), len(names)-most)
	}
	return text.Line(strings.Join(names, ", "))
}
