package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mcpvisor/mcpvisor/transport"
)

func TestSummaryMasksArguments(t *testing.T) {
	for given, want := range map[string]string{
		"-y|@acme/server-files@2025.8.21|/srv/notes|--port=80":                 "-y|@acme/server-files@2025.8.21|/srv/notes|--port=80",
		"--auth-mode|device|--max-tokens|900|--key-file=a.pem|--no-auth|serve": "--auth-mode|device|--max-tokens|900|--key-file=a.pem|--no-auth|serve",
		"acme/keycloak-mcp:latest|/srv/3f2a9c1e-77b0-4d1c-9a3e-5b8c/db":        "acme/keycloak-mcp:latest|/srv/3f2a9c1e-77b0-4d1c-9a3e-5b8c/db",
		"git+https://a.test/AcmeLabsHQ/notes2-mcp.git@v1.2":                    "git+https://a.test/AcmeLabsHQ/notes2-mcp.git@v1.2",
		"x-api-key:abc":                          "x-api-key:***",
		"--api-key|abc|--quiet":                  "--api-key|***|--quiet",
		"--token=abc|-e|DB_PASSWORD=a b":         "--token=***|-e|DB_PASSWORD=***",
		"--header|Authorization: Bearer abc":     "--header|Authorization: ***",
		"-c|run --token abc --quiet":             "-c|run --token *** --quiet",
		`{"apiKey": "abc"}`:                      `{"apiKey": ***`,
		"postgres://me:a/bc@db:5432/app?ssl=abc": "postgres://***@db:5432/app?ssl=***",
		"sk-abcdefghijkl|a1b2c3d4e5f6a7b8c9d0e1": "***|***",
	} {
		e := Entry{Server: server{Transport: &transport.Stdio{Command: "x", Args: strings.Split(given, "|")}}}
		equal(t, strings.Join(e.Summary().Args, "|"), want)
	}
}

func TestSummaryMasksURLs(t *testing.T) {
	for given, want := range map[string]string{
		"http://127.0.0.1:80/api/v1/streamable-http":                 "http://127.0.0.1:80/api/v1/streamable-http",
		"https://me:abc@a.test/mcp?k=abc&abc#abc":                    "https://***@a.test/mcp?k=***&***#***",
		"https://a.test/s/Zx81kQ0pLm/mcp":                            "https://a.test/s/***/mcp",
		"https://a.test/qWeRtYuIoPaS/ab12-cd34-ef56-7890":            "https://a.test/***/***",
		"https://a.test/mcp?read_only=true&features=docs,db&ref=abc": "https://a.test/mcp?read_only=true&features=docs,db&ref=***",
		"https://a.test/MySecretValue/mcp":                           "https://a.test/***/mcp",
		"https://a.test/@acme/docs/mcp":                              "https://a.test/@acme/docs/mcp",
		"a.test/%zz?key=abc":                                         "a.test/%zz?key=***",
	} {
		equal(t, Entry{Server: server{Transport: transport.HTTP{URL: given}}}.Summary().URL, want)
	}
}

func TestSummaryMasksWhatCameFromSecretVariables(t *testing.T) {
	t.Setenv("TEST_TOKEN", token)
	t.Setenv("TEST_PLAIN", "visible")
	e, _ := loadEntry(t, "a.json", `{"command": "x", "args": ["a${TEST_TOKEN}", "${input:q}", "${TEST_PLAIN}"], "env": {"A": "1"},
		"url": "https://${TEST_TOKEN}.test/", "headers": {"B": "2"}}`, Options{Inputs: pairs{"q": "ab"}})
	s := e.Summary()
	equal(t, s, Summary{
		Name: "s", Transport: "managed", Enabled: true, Command: "x", Args: []string{"a***", "***", "visible"}, Dir: s.Dir, Env: pairs{"A": "***"},
		URL: "https://***.test/", Headers: pairs{"B": "***"}, CallTimeoutSeconds: 120, StartTimeoutSeconds: 120,
	})
	if printed := fmt.Sprintf("%+v", Entry{secrets: e.secrets}); strings.Contains(printed, token) {
		t.Errorf("printing shows a secret: %s", printed)
	}
}

func TestSummaryOfAnyServerHasTheSameKeys(t *testing.T) {
	for want, of := range map[string]transport.Transport{"": (*transport.HTTP)(nil), "custom": transport.Func(nil)} {
		data, err := json.Marshal(Entry{Server: server{Name: "s", Transport: of}}.Summary())
		check(t, err)
		equal(t, string(data), `{"name":"s","transport":"`+want+`","enabled":false,"command":"","args":[],"url":"","callTimeoutSeconds":120,"startTimeoutSeconds":120}`)
	}
}
