package chaos

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestDocListsEveryStep(t *testing.T) {
	doc, err := os.ReadFile("doc.go")
	if err != nil {
		t.Fatal(err)
	}
	for name, v := range verbs {
		usage := strings.TrimSpace(name + " " + v.usage)
		row := regexp.MustCompile(`(?m)^//\t` + regexp.QuoteMeta(usage) + `  +(!?)`).FindSubmatch(doc)
		if row == nil {
			t.Errorf("the doc has no row for %q", usage)
		} else if v.traits&faulty != 0 && len(row[1]) == 0 {
			t.Errorf("the doc does not mark %q as a fault", usage)
		}
	}
}
