package httplink

import (
	"encoding/base64"
	"net/http"
	"strings"
)

// label repeats in the headers what the modern protocol wants proxies to see of a request.
func (p *post) label(h http.Header) {
	h.Set("Mcp-Method", p.method)
	if p.labels.Name != "" {
		h.Set("Mcp-Name", headerValue(p.labels.Name))
	}
	for name, value := range p.labels.Params {
		h.Set("Mcp-Param-"+name, headerValue(value))
	}
}

// headerValue returns text as it is if a header can carry it unchanged, and otherwise in base 64.
func headerValue(text string) string {
	const prefix, suffix = "=?base64?", "?="
	plain := !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) &&
		text == strings.TrimSpace(text) &&
		(!strings.HasPrefix(text, prefix) || !strings.HasSuffix(text, suffix))
	if plain {
		return text
	}
	return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + suffix
}
