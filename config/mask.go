package config

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/mcpvisor/mcpvisor/internal/secret"
)

// A masker hides the secrets that a server is known to have, and whatever has the
// place or the look of one. It goes by text alone, so it also serves for a URL
// or a command line that does not parse.
type masker struct {
	*secret.Set
	whole map[string]bool // a Set leaves out the shortest secrets
}

func newMasker(known *[]string, named ...map[string]string) masker {
	m := masker{new(secret.Set), map[string]bool{}}
	for _, values := range named {
		for name, value := range values {
			if secret.Suspect(name) {
				m.Add(value)
			}
		}
	}
	if known != nil {
		for _, value := range *known {
			m.Add(value)
			m.whole[value] = value != ""
		}
	}
	return m
}

var (
	embeddedURL = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"']+`)
	// The name in name=value, Name: value and "name": "value".
	assignment = regexp.MustCompile(`([\w.-]+)\\?["']?\s*[=:]\s*`)
	// A flag and its value within one argument, as in a line for a shell.
	inlineFlag  = regexp.MustCompile(`(?:^|\s)(-[\w-]+)\s+("[^"]*"|'[^']*'|[^\s-]\S*)`)
	wellKnown   = regexp.MustCompile(`\b((sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|ntn)[-_]|AKIA|AIza|eyJ|[Bb]earer )[\w.~+/=-]{8,}`)
	longWord    = regexp.MustCompile(`[\w+=-]{20,}`)
	imageTag    = regexp.MustCompile(`^:(latest|main|v?\d+\.[\d.]+)$`)
	localPath   = regexp.MustCompile(`^(\.{0,2}/|[A-Za-z]:[\\/])[\w.@ -]+([\\/][\w.@ -]+)+$`)
	aboutSecret = regexp.MustCompile(`(?i)^--no-|[-_](file|path|dir|mode|type|method|timeout|limit|port)$|max[-_]?\w*tokens$`)
	variable    = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.()]*$`)
)

func (m masker) args(args []string) []string {
	shown := make([]string, len(args))
	for i, arg := range args {
		if m.whole[arg] || (i > 0 && takesSecret(args[i-1]) && !strings.HasPrefix(arg, "--")) {
			shown[i] = secret.Masked
		} else {
			shown[i] = m.line(arg)
		}
	}
	return shown
}

func takesSecret(flag string) bool {
	return strings.HasPrefix(flag, "-") && !strings.ContainsAny(flag, "= ") && namesSecret(flag)
}

// namesSecret is false of a name that only speaks of a secret, as --auth-mode and --key-file do.
func namesSecret(name string) bool { return secret.Suspect(name) && !aboutSecret.MatchString(name) }

// line masks one argument, which may hold a whole command line.
func (m masker) line(s string) string {
	s = embeddedURL.ReplaceAllStringFunc(m.Mask(s), maskURL)
	s = inlineFlag.ReplaceAllStringFunc(s, func(pair string) string {
		if at := inlineFlag.FindStringSubmatchIndex(pair); takesSecret(pair[at[2]:at[3]]) {
			return pair[:at[4]] + secret.Masked
		}
		return pair
	})
	// Where such a value ends cannot be told, so the rest goes with it. URLs have been seen to.
	outside := embeddedURL.ReplaceAllStringFunc(s, func(u string) string { return strings.Repeat("/", len(u)) })
	for _, at := range assignment.FindAllStringSubmatchIndex(outside, -1) {
		if namesSecret(s[at[2]:at[3]]) && at[1] < len(s) && !imageTag.MatchString(s[at[3]:]) {
			s = s[:at[1]] + secret.Masked
			break
		}
	}
	if localPath.MatchString(s) { // a directory often has a random name
		return wellKnown.ReplaceAllString(s, secret.Masked)
	}
	return maskKeys(s)
}

// maskKeys hides what looks like a key, wherever it stands.
func maskKeys(s string) string {
	return longWord.ReplaceAllStringFunc(wellKnown.ReplaceAllString(s, secret.Masked), func(word string) string {
		if isRandom(word) {
			return secret.Masked
		}
		return word
	})
}

// isRandom tells a key from words and a version, by how often letters and digits alternate.
func isRandom(s string) bool {
	changes := 0
	for i := 1; i < len(s); i++ {
		if unicode.IsDigit(rune(s[i])) != unicode.IsDigit(rune(s[i-1])) {
			changes++
		}
	}
	return changes > 4
}

// A word is in one case, or capitalised, or an acronym, and may end in a small number.
const plainWord = `([a-z]{1,16}|[A-Z]{1,5}|[a-z]{0,12}([A-Z][a-z]{2,15}){1,5}[A-Z]{0,4})\d{0,2}|v?\d{1,4}`

var (
	plainSegment = regexp.MustCompile(`^[@.]?(` + plainWord + `)([-_.@](` + plainWord + `))*$`)
	// Any name may be a secret's, so a query's value is shown only if it is known not to be one.
	plainQuery = regexp.MustCompile(`(?i)^([\w-]+=(true|false|[01])|(transport(type)?|features|tools(ets)?|mode|sslmode|version)=[\w,.-]*)$`)
)

func readsAsWords(segment string) bool {
	name, _, _ := strings.Cut(strings.TrimPrefix(segment, "@"), "@") // a version may follow
	madeUp := secret.Suspect(name) && strings.ContainsFunc(name, func(r rune) bool { return unicode.IsUpper(r) || unicode.IsDigit(r) })
	return len(segment) < 8 || (plainSegment.MatchString(segment) && !isRandom(name) && !madeUp)
}

// maskURL hides the user, most of the query's values, the fragment, and each segment of the
// path that does not read as words.
func maskURL(raw string) string {
	var b strings.Builder
	if scheme, rest, ok := strings.Cut(raw, "://"); ok && !strings.ContainsAny(scheme, "/?@") {
		b.WriteString(scheme + "://")
		raw = rest
	}
	authority := raw
	if end := strings.IndexAny(raw, "/?#"); end >= 0 {
		authority = raw[:end]
	}
	if _, port, ok := strings.Cut(authority, ":"); ok && !strings.ContainsAny(authority, "@[") && strings.Trim(port, "0123456789") != "" {
		authority = raw // not a port, but a password with a slash in it
	}
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		b.WriteString(secret.Masked)
		raw = raw[at:]
	}
	raw, _, hasFragment := strings.Cut(raw, "#")
	raw, query, hasQuery := strings.Cut(raw, "?")
	segments := strings.Split(raw, "/")
	for i := 1; i < len(segments); i++ {
		if !readsAsWords(segments[i]) || (i > 1 && secret.Suspect(segments[i-1]) && len(segments[i]) > 3) {
			segments[i] = secret.Masked
		}
	}
	b.WriteString(strings.Join(segments, "/"))
	if hasQuery {
		pairs := strings.Split(query, "&")
		for i, pair := range pairs {
			if plainQuery.MatchString(pair) {
				continue
			}
			pairs[i] = secret.Masked
			if name, value, _ := strings.Cut(pair, "="); strings.Trim(value, "=") != "" {
				pairs[i] = name + "=" + secret.Masked
			}
		}
		b.WriteString("?" + strings.Join(pairs, "&"))
	}
	if hasFragment {
		b.WriteString("#" + secret.Masked)
	}
	return b.String()
}

const maxShown = 80

// shownKey is fit for a message. What follows a stray "=" or ":" in a name is probably a secret.
func shownKey(name string) string {
	if len(name) > maxShown {
		name = name[:maxShown] + "…"
	}
	if at := strings.IndexAny(name, "=:"); at >= 0 && at < len(name)-1 {
		if name[at] == '=' || name[at+1] == ' ' || secret.Suspect(name[:at]) {
			name = name[:at+1] + secret.Masked
		}
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, maskKeys(name))
}

// shownVariable allows for a secret that was written where a variable's name belongs.
func shownVariable(name string) string {
	if !variable.MatchString(name) {
		return secret.Masked
	}
	return shownKey(name)
}
