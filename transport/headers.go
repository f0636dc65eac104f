package transport

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/mcpvisor/mcpvisor/internal/secret"
)

// Users' files often give these, with the values that the protocol sets anyway.
var protocolHeaders = []string{"Accept", "Content-Type", "Content-Length", "Mcp-Session-Id", "Mcp-Protocol-Version"}

// headers returns the configured headers, and records the secrets in them. Its errors show no value.
func (h HTTP) headers(secrets *secret.Set) (http.Header, error) {
	headers := http.Header{}
	set := func(field, name, value string) error {
		if !httpguts.ValidHeaderFieldName(name) {
			// What follows a stray colon or space is probably the secret itself.
			shown := name[:max(0, strings.IndexFunc(name, func(r rune) bool { return !httpguts.IsTokenRune(r) }))]
			return fmt.Errorf("%s: the name that begins %q is not a header's", field, shown)
		}
		if value = strings.TrimSpace(value); !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s[%q]: the value holds a line break or a control character", field, name)
		}
		if name = http.CanonicalHeaderKey(name); !slices.Contains(protocolHeaders, name) {
			secrets.AddNamed(name, value)
			headers.Set(name, value)
		}
		return nil
	}
	for name, value := range h.Headers {
		if _, twice := headers[http.CanonicalHeaderKey(name)]; twice {
			return nil, fmt.Errorf("Headers: %q is given twice, in different letter case", http.CanonicalHeaderKey(name))
		}
		if err := set("Headers", name, value); err != nil {
			return nil, err
		}
	}
	for name, source := range h.HeadersFrom {
		value, err := lookupEnv("HeadersFrom", name, source)
		if err == nil {
			err = set("HeadersFrom", name, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return headers, nil
}
