// Package loopback says which hosts are this machine's own. It asks no resolver,
// whose answer could be any address, and another the next time.
package loopback

import (
	"net/netip"
	"strings"
)

// Addr returns the loopback address that a host stands for, if it does. A host has no port and no brackets.
func Addr(host string) (netip.Addr, bool) {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	addr, _ := netip.ParseAddr(host)
	return addr, addr.IsLoopback()
}

// Is reports whether a host is localhost or a loopback address.
func Is(host string) bool {
	_, ok := Addr(host)
	return ok
}
