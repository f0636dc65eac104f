// Package apifile holds a surface to the record of it in api/. It is for tests.
package apifile

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Check fails if a recorded line is no longer among those that there are, or one
// of those is not recorded. With RECORD_API set it adds the new ones, but it never removes any.
func Check(t *testing.T, path string, lines []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range recorded {
		if !slices.Contains(lines, line) {
			t.Errorf("released, and now gone or changed: %s", line)
		}
	}
	added := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(recorded, line) })
	if len(added) > 0 && os.Getenv("RECORD_API") == "" {
		t.Errorf("new, and to be kept for good once `make api` has recorded it:\n%s", strings.Join(added, "\n"))
	} else if len(added) > 0 {
		all := slices.Compact(slices.Sorted(slices.Values(append(recorded, added...))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
