package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcpvisor/mcpvisor/internal/apifile"
)

func TestAPIIsAsRecorded(t *testing.T) {
	var lines []string
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s --%s %s -%s", cmd.CommandPath(), f.Name, f.Value.Type(), f.Shorthand), " -"))
		})
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk((&app{}).rootCommand())
	apifile.Check(t, "../../api/cli.txt", lines)
}
