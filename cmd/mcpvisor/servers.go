package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/config"
)

func (a *app) serversCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "servers [SERVER...] " + sourceUsage,
		Short:             "Show the servers as they were understood, starting nothing",
		ValidArgsFunction: a.source.completeServers,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := a.chosen(cmd, args)
		if err != nil {
			return err
		}
		summaries := make([]config.Summary, len(entries))
		for i, entry := range entries {
			if summaries[i] = entry.Summary(); entry.Problem != nil {
				a.warn(entry.Problem.Error())
			}
		}
		return resultList(cmd.Context(), a.console, *asJSON, summaries, []string{"SERVER", "TRANSPORT", "STATE", "COMMAND OR URL"}, serverRow)
	}
	return cmd
}

func serverRow(s config.Summary) []string {
	state, target := "disabled", s.URL
	if s.Enabled {
		state = "enabled"
	}
	if s.Command != "" {
		target = strings.TrimSpace(s.URL + " " + shellWords(append([]string{s.Command}, s.Args...)...))
	}
	return []string{s.Name, s.Transport, state, target}
}
