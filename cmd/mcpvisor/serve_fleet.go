package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/auth/oauth"
	"github.com/mcpvisor/mcpvisor/config"
	"github.com/mcpvisor/mcpvisor/gateway"
	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// overrides are the settings that flags give every server, since a command or a URL has no file for them.
type overrides struct {
	isolation   string
	legacy      bool
	maxInFlight int
}

func (o *overrides) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.isolation, "isolation", "", "give each `WHO`, client or tenant, its own session with every server (default: as the file says, or shared)")
	cmd.Flags().IntVar(&o.maxInFlight, "max-in-flight", 0, "let `N` calls be with a server at once (default: as the file says, or 1)")
	cmd.Flags().BoolVar(&o.legacy, "legacy", false, "speak 2025-11-25 to every server, even if it knows later versions")
}

func nobodySamples(context.Context, *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error) {
	return nil, errors.New("the client does not offer sampling")
}

// A fleet keeps a supervisor's servers as the command line and its file describe them, and reports on them.
type fleet struct {
	*serving
	file    *config.File
	running map[string]supervisor.Server
}

func (s *serving) newFleet(cmd *cobra.Command, args []string) (*fleet, error) {
	if !slices.Contains([]string{"", gateway.PerClient, gateway.PerTenant}, s.overrides.isolation) {
		return nil, fmt.Errorf("--isolation is %q, not client or tenant", s.overrides.isolation)
	}
	entries, rest, err := s.described(cmd, args, nil)
	switch {
	case err != nil:
		return nil, err
	case len(rest) > 0:
		return nil, fmt.Errorf("serve takes no argument, but got %q: to serve one server, use --server", rest[0])
	case s.options.Server == "":
	case s.source.path == "":
		entries[0].Server.Name = s.options.Server
	default:
		entry, err := find(entries, s.options.Server)
		switch {
		case err != nil:
			return nil, err
		case entry.Problem != nil:
			return nil, entry.Problem
		case !entry.Enabled:
			return nil, fmt.Errorf("server %q: %w", s.options.Server, errDisabled)
		}
	}
	return &fleet{serving: s, file: &config.File{Entries: entries}}, nil
}

// servers returns what is to run. An entry that an edit has broken goes on as it was.
func (f *fleet) servers(file *config.File) (servers []supervisor.Server, problems []string) {
	before := f.running
	f.running = map[string]supervisor.Server{}
	for _, entry := range file.Entries {
		server := entry.Server
		last, ran := before[server.Name]
		switch {
		case f.options.Server != "" && server.Name != f.options.Server:
			continue
		case entry.Problem != nil && ran:
			problems = append(problems, fmt.Sprintf("%v (%s goes on as it was)", entry.Problem, server.Name))
			server = last
		case entry.Problem != nil:
			problems = append(problems, fmt.Sprintf("%v (%s is not served)", entry.Problem, server.Name))
			continue
		case !entry.Enabled:
			continue
		}
		// A client that is shown one server as it is decides for itself whether that may sample.
		server.Sampling = server.Sampling || f.options.Server != ""
		server.Legacy = server.Legacy || f.overrides.legacy
		server.KeyedBy = cmp.Or(f.overrides.isolation, server.KeyedBy)
		server.Policy.MaxInFlight = cmp.Or(f.overrides.maxInFlight, server.Policy.MaxInFlight)
		servers, f.running[server.Name] = append(servers, server), server
	}
	return servers, problems
}

// start runs the servers, and follows them and the file until ctx ends. giveUp
// is called if a gateway that serves only once has no server that starts.
func (f *fleet) start(ctx context.Context, sup *supervisor.Supervisor, tasks *sync.WaitGroup, giveUp func(error)) error {
	events := sup.Events(ctx)
	servers, problems := f.servers(f.file)
	for _, problem := range problems {
		f.warn(problem)
	}
	if err := sup.Apply(ctx, servers); err != nil && len(sup.Sessions()) == 0 {
		return err
	} else if err != nil {
		f.warn(err.Error())
	}
	tasks.Go(func() { f.report(sup, events, giveUp) })
	if f.source.path == "" {
		return nil
	}
	options, err := f.source.options(oauth.Login{Store: &f.tokens})
	if err != nil {
		return err
	}
	tasks.Go(func() {
		atStart := true // the file may have changed since it was read, but that is no news
		_ = config.Watch(ctx, f.source.path, options, func(file *config.File, err error) {
			if err != nil {
				f.warn(fmt.Sprintf("%v (the servers go on as they were)", err))
			} else {
				f.reload(sup, file, atStart)
			}
			atStart = false
		})
	})
	return nil
}

func (f *fleet) reload(sup *supervisor.Supervisor, file *config.File, quietly bool) {
	servers, problems := f.servers(file)
	// The end of serving must not cut off the calls that a reload is draining.
	if err := sup.Apply(f.patience, servers); err != nil {
		problems = append(problems, err.Error())
	}
	if quietly {
		return
	}
	for _, warning := range file.Warnings {
		f.warn(warning.Error())
	}
	for _, problem := range problems {
		f.warn(problem)
	}
	f.note("reloaded %s", text.Line(file.Path))
}

// report tells the operator what clients are not told: why servers fail, in their own words.
func (f *fleet) report(sup *supervisor.Supervisor, events <-chan messages.Event, giveUp func(error)) {
	failing, worked := map[string]string{}, false // by session, the last failure shown
	for event := range events {
		from := event.From()
		who := from.Server
		if from.Key != "" {
			who += " for " + from.Key
		}
		switch e := event.(type) {
		case *messages.StateChanged:
			_, wasFailing := failing[who]
			switch {
			case e.Err != nil && failing[who] != e.Err.Error():
				failing[who] = e.Err.Error()
				f.note("%s %s", f.stderr.paint(red, who+" is down:"), f.why(sup, e))
			case e.State == messages.Ready && (wasFailing || from.Key == "" && from.Generation == 1):
				f.note("%s", f.stderr.paint(green, who+" is ready"))
			}
			if worked = worked || e.State == messages.Ready; e.State == messages.Ready || e.State == messages.Closed {
				delete(failing, who)
			}
			if f.options.Once && !worked && len(failing) > 0 && len(failing) >= len(sup.Sessions()) {
				giveUp(errors.New("no server could start"))
			}
		case *messages.Retired:
			if e.Reason == messages.Dead || e.Reason == messages.TooLarge {
				f.note("%s was ended as %s; its stderr ends with:\n%s", text.Line(who), e.Reason, quoted("    ", text.Tail(e.Stderr, 1024)))
			}
		case *messages.Panicked:
			f.warn(fmt.Sprintf("%s: %v", who, e.Err))
		}
	}
}

func (f *fleet) why(sup *supervisor.Supervisor, e *messages.StateChanged) *failure {
	v := &visit{entry: config.Entry{Server: supervisor.Server{Name: e.Server}}, session: sup.Session(e.Server), err: e.Err}
	if v.session != nil && e.Key == "" {
		v.status = v.session.Status()
	}
	why := f.explain(v)
	if why.Try = ""; e.State == messages.NeedsLogin {
		why.Try = "run " + f.source.howToLogIn(e.Server) + ", or check its credentials"
	}
	return why
}
