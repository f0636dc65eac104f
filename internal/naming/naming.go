// Package naming makes and reads the names that models know tools by.
package naming

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/mcpvisor/mcpvisor/internal/text"
)

// Users store names, so none of these may change.
const (
	prefix       = "mcp__"
	separator    = "__"
	maxName      = 64
	maxLabel     = 16 // of the server, in a hashed name
	hashLength   = 16 // 80 bits
	hashAlphabet = "abcdefghijklmnopqrstuvwxyz234567"
)

var hashEncoding = base32.NewEncoding(hashAlphabet)

// Name is catalog.Name. sum gives the hash of the originals.
func Name(server, tool string, sum func() [sha256.Size]byte) string {
	plain := prefix + server + separator + tool
	if len(plain) <= maxName && plainServer(server) && valid(tool) && !endsInHash(tool) {
		return plain
	}
	hash := sum()
	head := hashedPrefix(server)
	tail := separator + hashEncoding.EncodeToString(hash[:])[:hashLength]
	return head + label(tool, "tool", maxName-len(head)-len(tail)) + tail
}

// MayBelongTo reports whether name could be that of one of a server's tools,
// without its listing. It is false only if [Name] never gives that server that name.
func MayBelongTo(name, server string) bool {
	_, tool, _ := strings.Cut(strings.TrimPrefix(name, prefix), separator)
	switch {
	case len(name) > maxName || !valid(name):
		return false
	case endsInHash(tool):
		return strings.HasPrefix(name, hashedPrefix(server))
	default:
		return plainServer(server) && strings.HasPrefix(name, prefix+server+separator)
	}
}

// plainServer reports whether the first separator after the prefix is sure to
// be the one that ends the server's name.
func plainServer(server string) bool {
	return valid(server) && !strings.Contains(server+"_", separator)
}

// endsInHash is true of what follows the server in every hashed name and in no
// plain one, which keeps a server from naming a tool to imitate another's.
func endsInHash(tool string) bool {
	cut := len(tool) - hashLength
	return cut >= 0 && strings.HasSuffix(tool[:cut], separator) && strings.Trim(tool[cut:], hashAlphabet) == ""
}

func hashedPrefix(server string) string {
	return prefix + label(server, "server", maxLabel) + separator
}

// label returns at most n readable bytes of s, that neither hold a separator
// nor run into one.
func label(s, fallback string, n int) string {
	words := strings.FieldsFunc(s, func(r rune) bool { return r == '_' || invalid(r) })
	return cmp.Or(strings.TrimSuffix(text.Head(strings.Join(words, "_"), n), "_"), fallback)
}

func valid(s string) bool { return s != "" && !strings.ContainsFunc(s, invalid) }

func invalid(r rune) bool {
	return r != '_' && r != '-' && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
}
