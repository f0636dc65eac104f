package proc

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
)

const batchPrefix = `cmd.exe /d /e:on /v:off /s /c ""C:\Program Files\npx.cmd" `

func TestBatchArgumentsAreQuoted(t *testing.T) {
	for arg, want := range map[string]string{
		`-y`:             `-y`,
		`@scope/pkg@1.2`: `@scope/pkg@1.2`,
		`C:\dir\`:        `C:\dir\`,
		``:               `""`,
		`a b`:            `"a b"`,
		`a=b,c;d`:        `"a=b,c;d"`,
		`a&b|c<d>e^(f)!`: `"a&b|c<d>e^(f)!"`,
		`C:\my dir\`:     `"C:\my dir\\"`,
		`{"a":1}`:        `"{""a"":1}"`,
		`a\"&b`:          `"a\\""&b"`,
		`%PATH%`:         `"%%cd:~,%PATH%%cd:~,%"`,
		`é`:              `"é"`,
	} {
		got, err := batchCommandLine(`C:\Program Files\npx.cmd`, []string{arg})
		if want = batchPrefix + want + `"`; got != want || err != nil {
			t.Errorf("%s:\n got %s, %v\nwant %s", arg, got, err, want)
		}
	}
}

func TestUnsafeBatchArgumentsAreRefusedWithoutBeingShown(t *testing.T) {
	for _, tail := range []string{"\n", "\r", "\x00", "\x1a", strings.Repeat("x", maxBatchLine)} {
		_, err := batchCommandLine(`C:\a.cmd`, []string{"-y", "hunter2" + tail})
		if !errors.Is(err, fs.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.8q: got %v", tail, err)
		}
	}
	if _, err := batchCommandLine(`C:\a"&b.cmd`, nil); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("a quote in the script's path: got %v", err)
	}
}

func FuzzBatchOperatorsStayInsideQuotes(f *testing.F) {
	f.Add(`"&a`, `\"|b`)
	f.Add(`%a`, `b%`)
	f.Add(`\`, `^"<(`)
	f.Fuzz(func(t *testing.T, a, b string) {
		line, err := batchCommandLine(`C:\Program Files\npx.cmd`, []string{a, b})
		if err != nil {
			return
		}
		args := strings.TrimSuffix(strings.TrimPrefix(line, batchPrefix), `"`)
		quoted := false
		for _, r := range strings.ReplaceAll(args, literalPercent, "") {
			quoted = quoted != (r == '"')
			if strings.ContainsRune("%\r\n", r) || !quoted && strings.ContainsRune("&|<>^()", r) {
				t.Fatalf("%q is live in %s", r, line)
			}
		}
		if quoted {
			t.Fatalf("a quote is left open in %s", line)
		}
	})
}
