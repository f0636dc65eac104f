package proc

import (
	"fmt"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf16"
)

// maxBatchLine is the longest command line that cmd.exe takes, in UTF-16 units.
const maxBatchLine = 8191

// batchCommandLine returns the command line on which cmd.exe runs a .cmd or
// .bat script with every argument as plain text. That holds through a script
// that forwards %*, as the shims of npm do, but not through one that expands
// its arguments again with CALL or delayed expansion.
func batchCommandLine(script string, args []string) (string, error) {
	if strings.ContainsFunc(script, isControl) || strings.Contains(script, `"`) {
		return "", fmt.Errorf("the script's path contains a quote or a control character: %w", fs.ErrInvalid)
	}
	var b strings.Builder
	// /d skips AutoRun commands, /e:on is needed by literalPercent, /v:off
	// keeps ! plain, and /s strips exactly the outer pair of quotes.
	b.WriteString(`cmd.exe /d /e:on /v:off /s /c "`)
	writeQuoted(&b, script)
	for i, arg := range args {
		if strings.ContainsFunc(arg, isControl) {
			return "", fmt.Errorf("argument %d contains a line break or another control character, which cmd.exe cannot pass to a .cmd or .bat script; run the program behind the script directly: %w", i+1, fs.ErrInvalid)
		}
		b.WriteByte(' ')
		if arg == "" || strings.ContainsFunc(arg, needsQuotes) {
			writeQuoted(&b, arg)
		} else {
			b.WriteString(arg)
		}
	}
	b.WriteByte('"')
	if len(utf16.Encode([]rune(b.String()))) > maxBatchLine {
		return "", fmt.Errorf("the arguments exceed the %d characters that cmd.exe takes: %w", maxBatchLine, fs.ErrInvalid)
	}
	return b.String(), nil
}

// literalPercent is a percent sign followed by an empty slice of a variable
// that always exists. A command line has no escape for the sign, but this way
// it can never open the name of a variable.
const literalPercent = "%%cd:~,%"

// writeQuoted serves two parsers. A quote is doubled, because cmd.exe knows no
// backslash escape and must stay inside quotes. Backslashes before a quote are
// doubled for the C runtime of the program that finally gets the text.
func writeQuoted(b *strings.Builder, text string) {
	b.WriteByte('"')
	backslashes := 0
	for _, c := range []byte(text) {
		switch c {
		case '"':
			b.WriteString(strings.Repeat(`\`, backslashes) + `""`)
		case '%':
			b.WriteString(literalPercent)
		default:
			b.WriteByte(c)
		}
		if c == '\\' {
			backslashes++
		} else {
			backslashes = 0
		}
	}
	b.WriteString(strings.Repeat(`\`, backslashes) + `"`)
}

func isControl(r rune) bool { return r != '\t' && unicode.IsControl(r) }

func needsQuotes(r rune) bool {
	alphanumeric := r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
	return !alphanumeric && !strings.ContainsRune(`-_./\:@+`, r)
}
