package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/mcpvisor/mcpvisor/config"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

const usage = `Usage: demo [--seed N] [--duration D] [--json] [--config FILE] [-- COMMAND ARGS...]

Supervises misbehaving MCP servers under load, then checks mcpvisor's promises
against what the servers really ran. On a terminal it shows the live tree.

  --seed N       chooses the faults and their order (default: random)
  --duration D   how long to run, such as 30s (default: until q on a terminal,
                 otherwise 10s)
  --json         print only the report, as JSON
  --config FILE  add the enabled servers of your own config file. They are only
                 listed and pinged.
  -- COMMAND     add your own stdio server, with your environment. It is only
                 listed and pinged, and only you kill or freeze it.

Exit status: 0 if every promise was kept, 1 if not, 2 if the demo could not run.
`

const defaultDuration = 10 * time.Second

type display int

const (
	displayLines display = iota
	displayTree
	displayJSON
)

type options struct {
	seed     int64
	duration time.Duration // zero means until the person quits
	display  display
	foreign  []supervisor.Server // the user's own servers
	warnings []*config.Problem   // about their config file
}

func parseOptions(args []string, terminal bool) (options, error) {
	opts := options{seed: rand.Int64N(100_000)}
	if i := slices.Index(args, "--"); i >= 0 {
		command := args[i+1:]
		if len(command) == 0 {
			return opts, errors.New("-- must be followed by a server's command")
		}
		args = args[:i]
		opts.foreign = []supervisor.Server{{
			Name:      "yours",
			Transport: transport.Stdio{Command: command[0], Args: command[1:], InheritEnv: true},
		}}
	}

	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	asJSON := flags.Bool("json", false, "")
	flags.Func("seed", "", func(s string) (err error) {
		if opts.seed, err = strconv.ParseInt(s, 10, 64); err != nil {
			return errors.New("want a whole number that fits in 64 bits")
		}
		return nil
	})
	flags.Func("duration", "", func(s string) (err error) {
		if opts.duration, err = time.ParseDuration(s); err != nil || opts.duration <= 0 {
			return errors.New("want a positive time with a unit, such as 30s")
		}
		return nil
	})
	flags.Func("config", "", opts.addConfig)
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	if flags.NArg() > 0 {
		return opts, fmt.Errorf("unexpected argument %q: a server's command goes after --", flags.Arg(0))
	}

	switch {
	case *asJSON:
		opts.display = displayJSON
	case terminal:
		opts.display = displayTree
	}
	if opts.duration == 0 && opts.display != displayTree {
		opts.duration = defaultDuration
	}
	return opts, nil
}

func (o *options) addConfig(path string) error {
	file, err := config.Load(path, config.Options{})
	if err != nil {
		return err
	}
	for _, server := range file.Servers() {
		for o.taken(server.Name) {
			server.Name = "your-" + server.Name
		}
		server.Lazy = false
		o.foreign = append(o.foreign, server)
	}
	o.warnings = append(o.warnings, file.Warnings...)
	for _, entry := range file.Entries {
		if entry.Problem != nil {
			o.warnings = append(o.warnings, entry.Problem)
		}
	}
	return nil
}

func (o *options) taken(name string) bool {
	return slices.ContainsFunc(roles, func(r role) bool { return r.name == name }) ||
		slices.ContainsFunc(o.foreign, func(s supervisor.Server) bool { return s.Name == name })
}

// random returns one of the seed's independent streams.
func (o options) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(o.seed), uint64(stream)))
}
