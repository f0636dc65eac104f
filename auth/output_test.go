package auth

import (
	"strings"
	"testing"
	"time"
)

func TestOutputIsReadAsCommandLinesPrintIt(t *testing.T) {
	now := time.Unix(1_900_000_000, 0)
	hour := now.Add(time.Hour)
	for output, want := range map[string]time.Time{
		"abc\r\n":                        {},
		"\ufeffBearer abc":               {},
		`{"Authorization":"Bearer abc"}`: {},
		`{"token":"abc"}`:                {},
		`{"token":"abc","expiry":null}`:  {},
		`{"access_token":"abc","expiry":"0001-01-01T00:00:00Z"}`:                          {},
		`{"access_token":"abc","expires_in":3600}`:                                        hour,
		`{"access_token":"abc","expires_in":"3600"}`:                                      hour,
		`{"access_token":"abc","expires_at":1900003600000}`:                               hour,
		`{"access_token":"abc","expires_in":9,"expiry":"2030-03-17T19:46:40+01:00"}`:      hour,
		`{"accessToken":"abc","expiresOn":"2001-01-01 00:00:00","expires_on":1900003600}`: hour,
		`{"accessToken":"abc","expiresOn":"` + hour.Format(time.DateTime) + `.000000"}`:   hour,
	} {
		got, err := parseOutput([]byte(output), now)
		if err != nil || got.Value != "abc" || !got.Expiry.Equal(want) {
			t.Errorf("%s: got %v, %v; want expiry %v", output, got, err, want)
		}
	}
}

func TestBadOutputIsNotQuoted(t *testing.T) {
	for _, output := range []string{
		" \n", `{"access_token":"hush`, `["hush"]`, `{"other":"hush"}`, `{"Authorization":"Basic hush"}`, `{"Authorization":"Bearer hush","X-Key":"hush"}`,
		`{"token":"a","expiry":"hush"}`, `{"token":"hush","expiry":1e300}`, `{"token":"a","expires_in":"hush"}`,
	} {
		if _, err := parseOutput([]byte(output), time.Now()); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v", output, err)
		}
	}
}
