// Package text cuts, escapes and matches text that came from outside. Its
// functions are pure.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Head returns at most the first n bytes of s, cut between characters.
func Head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for back := 0; n > 0 && back < utf8.UTFMax && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return s[:n]
}

// Tail returns at most the last n bytes of s, cut between characters.
func Tail(s string, n int) string {
	if len(s) <= n {
		return s
	}
	from := len(s) - n
	for on := 0; from < len(s) && on < utf8.UTFMax && !utf8.RuneStart(s[from]); on++ {
		from++
	}
	return s[from:]
}

// Line escapes whatever a terminal would act on, line breaks included.
func Line(s string) string { return escape(s, "") }

// Block is like [Line], but keeps line breaks and tabs.
func Block(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

func escape(s, keep string) string {
	var b strings.Builder
	for _, r := range s {
		if (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(keep, r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
