package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestMigrationGuidesSnippetsAreThisProgram(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Join(strings.Fields(string(text)), " ")
	}
	snippets := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(read("../../../docs/migrating.md"), -1)
	if len(snippets) == 0 {
		t.Fatal("the guide has no snippets")
	}
	for _, snippet := range snippets {
		if !strings.Contains(read("main.go"), snippet[1]) {
			t.Errorf("main.go lacks %s", snippet[1])
		}
	}
}
