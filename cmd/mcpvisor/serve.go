package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/gateway"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// serving holds the flags of serve.
type serving struct {
	*app
	options      gateway.Options
	keys         supervisor.KeyLimits
	door         door
	overrides    overrides
	lookout      lookout
	drainDelay   time.Duration
	drainTimeout time.Duration
}

func (a *app) serveCommand() *cobra.Command {
	s := &serving{app: a}
	cmd := &cobra.Command{
		Use:   "serve " + sourceUsage,
		Short: "Serve the servers, supervised, as one MCP server",
		Long: `Serve the servers, supervised, as one MCP server: on stdin and stdout, or with
--listen on Streamable HTTP at /mcp. A config file is reloaded when it is saved.`,
		Example: `  mcpvisor serve --config servers.json
  mcpvisor serve --config servers.json --listen 127.0.0.1:8080
  mcpvisor serve --server files -- npx -y @modelcontextprotocol/server-filesystem .`,
		RunE: s.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.options.Server, "server", "", "pass only the server `NAME` through, with its names unchanged")
	flags.BoolVar(&s.options.Once, "once", false, "serve one client, and exit when it leaves or never comes")
	s.overrides.addFlags(cmd)
	s.door.addFlags(cmd, &s.options)
	s.lookout.addFlags(cmd)
	flags.DurationVar(&s.options.IdleTimeout, "idle-timeout", 0, "take an HTTP client for gone after this `TIME` without a request or a stream (default 30m; with --once 1m, also to wait for it)")
	flags.IntVar(&s.options.MaxMessageBytes, "max-message-bytes", 16<<20, "refuse a client's message above this `SIZE`")
	flags.IntVar(&s.keys.MaxSessions, "max-sessions", 10_000, "keep at most `N` isolated sessions")
	flags.IntVar(&s.keys.MaxProcesses, "max-processes", 256, "run at most `N` processes for isolated sessions")
	flags.IntVar(&s.keys.StartsPerSecond, "starts-per-second", 50, "start at most `N` isolated sessions a second")
	flags.DurationVar(&s.drainDelay, "drain-delay", 0, "after SIGTERM, go on serving for this `TIME`, for a load balancer to notice")
	flags.DurationVar(&s.drainTimeout, "drain-timeout", 20*time.Second, "then give the open calls this `TIME` to finish")
	return cmd
}

func (s *serving) run(cmd *cobra.Command, args []string) error {
	if err := cmp.Or(checkSigns(cmd), s.door.check(cmd)); err != nil {
		return err
	}
	fleet, err := s.newFleet(cmd, args)
	if err != nil {
		return err
	}
	if err := s.door.open(s.app, &s.options); err != nil {
		return err
	}
	defer s.door.close()
	options := supervisor.Options{KeyLimits: s.keys, Fallback: supervisor.Requester{Sample: nobodySamples}}
	defer s.lookout.close()
	if err := s.lookout.open(cmd.Context(), s.app, &options); err != nil {
		return err
	}
	return s.supervise(options, func(sup *supervisor.Supervisor) error {
		var tasks sync.WaitGroup
		defer tasks.Wait()
		ctx, stop := context.WithCancelCause(cmd.Context())
		defer stop(nil)
		if err := s.lookout.watch(ctx, sup); err != nil {
			return err
		}
		if err := fleet.start(ctx, sup, &tasks, stop); err != nil {
			return err
		}
		g, err := gateway.New(sup, s.options)
		if err != nil {
			return errors.New(asFlags.Replace(err.Error()))
		}
		tasks.Go(func() { stop(g.Wait()) })
		if s.door.listener != nil {
			tasks.Go(func() { stop(s.door.serve(g)) })
		} else {
			tasks.Go(func() { stop(g.Serve(os.Stdin, os.Stdout)) })
		}
		s.lookout.serving.Store(true)
		<-ctx.Done()
		return s.shutDown(g, context.Cause(ctx))
	})
}

// checkSigns names the flag, where the library would name a field of Go's.
func checkSigns(cmd *cobra.Command) error {
	for flag := range strings.FieldsSeq("max-in-flight max-clients requests-per-second idle-timeout max-message-bytes max-sessions max-processes starts-per-second drain-delay drain-timeout") {
		if strings.HasPrefix(cmd.Flag(flag).Value.String(), "-") {
			return fmt.Errorf("--%s is negative", flag)
		}
	}
	return nil
}

var asFlags = strings.NewReplacer("gateway: Options.Hosts", "--allow-host", "gateway: Options.Origins", "--allow-origin")

// shutDown drains the gateway. Being told to stop is how a server ends, so that is no error.
func (s *serving) shutDown(g *gateway.Gateway, cause error) error {
	if errors.Is(cause, errInterrupted) {
		select {
		case <-time.After(s.drainDelay):
		case <-s.patience.Done():
		}
	}
	ctx, cancel := context.WithTimeout(s.patience, s.drainTimeout)
	defer cancel()
	if err := g.Close(ctx); err != nil {
		s.warn(err.Error())
	}
	s.door.close()
	if errors.Is(cause, errInterrupted) || errors.Is(cause, context.Canceled) {
		return nil
	}
	return exitFailed.errorf("%w", cause)
}
