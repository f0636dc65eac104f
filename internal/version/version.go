// Package version says which release of mcpvisor a program was built with.
package version

import "runtime/debug"

const module = "github.com/mcpvisor/mcpvisor"

// String returns the module's version, or "devel" if the build recorded none.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
