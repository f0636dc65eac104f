package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/auth/oauth"
	"github.com/mcpvisor/mcpvisor/config"
	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func (a *app) loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "login (SERVER --config FILE | URL)",
		Short:             "Log in to a remote server, and keep its tokens",
		ValidArgsFunction: a.source.completeServer,
	}
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the address at which to log in")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var asked atomic.Bool
		entry, err := a.sole(cmd, args, func(ctx context.Context, page string) error {
			asked.Store(true)
			return a.loginPrompt(!*noBrowser)(ctx, page)
		})
		if err != nil {
			return err
		}
		if entry.Problem == nil && !logsIn(entry) {
			return fmt.Errorf("%q takes no login: it is not remote, or has credentials of its own", entry.Server.Name)
		}
		return a.supervise(supervisor.Options{}, func(sup *supervisor.Supervisor) error {
			v := visitServer(cmd.Context(), sup, entry, func(ctx context.Context, s *supervisor.Session) error {
				// Some servers let anybody connect, and ask for a login only here.
				if _, err := fetchTools(ctx, s); errors.Is(err, messages.ErrNeedsLogin) {
					return err
				}
				return ctx.Err()
			})
			return a.concludeLogin(v, asked.Load())
		})
	}
	return cmd
}

func (a *app) concludeLogin(v *visit, asked bool) error {
	name := v.entry.Server.Name
	switch keptIn, storeErr := a.tokens.latest(); {
	case errors.Is(v.err, errInterrupted):
		return errInterrupted
	case errors.Is(v.err, messages.ErrNeedsLogin):
		return exitFailed.errorf("the login to %q failed: %s", name, text.Line(v.err.Error()))
	case v.err != nil:
		return a.failed(exitFailed, v)
	case storeErr != nil:
		return exitFailed.errorf("the tokens of %q cannot be kept: %w\n  try: another --token-store", name, storeErr)
	case asked:
		a.note("Logged in to %q. The tokens are in %s.", name, keptIn)
	case keptIn != "":
		a.note("Already logged in to %q. To change accounts, log out first.", name)
	default:
		a.note(`%q asked for no login. If one of its tools does, use "mcpvisor call --login".`, name)
	}
	return nil
}

func (a *app) loginPrompt(useBrowser bool) func(context.Context, string) error {
	return func(_ context.Context, page string) error {
		a.note("Log in at this address, with a browser on this machine:\n  %s", text.Line(page))
		if useBrowser && (a.canAsk || os.Getenv("BROWSER") != "") {
			if err := openBrowser(page); err != nil {
				a.warn("open it yourself, since no browser started: " + err.Error())
			}
		}
		return nil
	}
}

// remoteOf returns the zero value for a server that has no URL.
func remoteOf(entry config.Entry) transport.HTTP {
	if managed, ok := entry.Server.Transport.(transport.Managed); ok {
		return managed.HTTP
	}
	remote, _ := entry.Server.Transport.(transport.HTTP)
	return remote
}

// logsIn reports whether a server's tokens come from a person's login.
func logsIn(entry config.Entry) bool {
	_, ok := remoteOf(entry).Auth.(oauth.Login)
	return ok
}
