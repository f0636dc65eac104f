package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/auth/oauth"
	"github.com/mcpvisor/mcpvisor/config"
	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

const (
	adHocName   = "server"
	sourceUsage = "(--config FILE | URL | -- COMMAND ARGS...)"
)

// A source is where the servers come from. It is always named on the command
// line: a config file runs programs, so none is ever looked for.
type source struct {
	path, dialect, url string
	inputs             []string
	allowHTTP          bool
}

func (s *source) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.Var(once{&s.path}, "config", "take the servers from this `FILE`")
	flags.StringVar(&s.dialect, "dialect", "", "read the file in the dialect `NAME` (default: told by its name and shape)")
	flags.StringArrayVar(&s.inputs, "input", nil, "give one of the file's inputs, as `id=value` (repeatable)")
	flags.Var(once{&s.url}, "url", "use the server at this `URL`")
	flags.BoolVar(&s.allowHTTP, "allow-http", false, "let the URL be plain http to a host other than loopback")
	var dialects []string
	for _, d := range config.Dialects() {
		dialects = append(dialects, string(d))
	}
	// This fails only for a flag that is not defined.
	_ = root.RegisterFlagCompletionFunc("dialect", cobra.FixedCompletions(dialects, cobra.ShellCompDirectiveNoFileComp))
}

// once is a flag that would otherwise drop all but its last value in silence.
type once struct{ value *string }

func (o once) String() string { return *o.value }
func (o once) Type() string   { return "string" }

func (o once) Set(value string) error {
	// Completion parses the flags twice.
	if *o.value != "" && *o.value != value {
		return errors.New("it can be given only once")
	}
	*o.value = value
	return nil
}

// read returns the entries that the command line names, and its other arguments.
func (s *source) read(cmd *cobra.Command, args []string, login oauth.Login) (*config.File, []string, error) {
	var adHoc []transport.Transport
	var rest []string
	remote := func(url string) { adHoc = append(adHoc, transport.HTTP{URL: url, AllowHTTP: s.allowHTTP, Auth: login}) }
	if dash := cmd.ArgsLenAtDash(); dash == len(args) {
		return nil, nil, errors.New("-- must be followed by a server's command")
	} else if dash >= 0 {
		adHoc = append(adHoc, transport.Stdio{Command: args[dash], Args: args[dash+1:], InheritEnv: true, DenyEnv: []string{"MCPVISOR_*"}})
		args = args[:dash]
	}
	if s.url != "" {
		remote(s.url)
	}
	for _, arg := range args {
		if isWebURL(arg) {
			remote(arg)
		} else {
			rest = append(rest, arg)
		}
	}

	switch {
	case s.path != "" && len(adHoc) == 0:
		file, err := s.load(login)
		return file, rest, err
	case s.path != "" || len(adHoc) != 1:
		return nil, nil, errors.New("give exactly one of --config FILE, an http or https URL, or -- COMMAND ARGS")
	case s.dialect != "" || len(s.inputs) > 0:
		return nil, nil, errors.New("--dialect and --input go with --config")
	}
	entry := config.Entry{Server: supervisor.Server{Name: adHocName, Transport: adHoc[0]}, Enabled: true}
	return &config.File{Entries: []config.Entry{entry}}, rest, nil
}

func (s *source) load(login oauth.Login) (*config.File, error) {
	options, err := s.options(login)
	if err != nil {
		return nil, err
	}
	return config.Load(s.path, options)
}

func (s *source) options(login oauth.Login) (config.Options, error) {
	if s.allowHTTP {
		return config.Options{}, errors.New("--allow-http goes with a URL: a config file says it for each server")
	}
	inputs := map[string]string{}
	for _, input := range s.inputs {
		id, value, found := strings.Cut(input, "=")
		if !found || id == "" {
			// What was given may be the secret itself, so it is not repeated.
			return config.Options{}, errors.New("--input takes id=value")
		}
		inputs[id] = value
	}
	return config.Options{Dialect: config.Dialect(s.dialect), Inputs: inputs, Login: login}, nil
}

// entries is like [app.described], for a command that is its servers' only client.
func (a *app) entries(cmd *cobra.Command, args []string, prompt func(context.Context, string) error) ([]config.Entry, []string, error) {
	entries, rest, err := a.described(cmd, args, prompt)
	for i := range entries {
		entries[i].Server.KeyedBy = ""
	}
	return entries, rest, err
}

// described is like [source.read], and gives the file's warnings. Without a
// prompt, the servers use stored tokens and ask nobody.
func (a *app) described(cmd *cobra.Command, args []string, prompt func(context.Context, string) error) ([]config.Entry, []string, error) {
	if err := a.tokens.check(); err != nil {
		return nil, nil, err
	}
	file, rest, err := a.source.read(cmd, args, oauth.Login{Prompt: prompt, Store: &a.tokens})
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range file.Warnings {
		a.warn(warning.Error())
	}
	if len(file.Entries) == 0 {
		a.warn(file.Path + " has no servers")
	}
	return file.Entries, rest, nil
}

// chosen returns the entries that the arguments name, or all if they name none.
func (a *app) chosen(cmd *cobra.Command, args []string) ([]config.Entry, error) {
	entries, names, err := a.entries(cmd, args, nil)
	if err != nil || len(names) == 0 {
		return entries, err
	}
	for _, name := range names {
		if _, err := find(entries, name); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(entries, func(e config.Entry) bool { return !slices.Contains(names, e.Server.Name) }), nil
}

// sole returns the entry that the arguments name, or the only one that there is.
func (a *app) sole(cmd *cobra.Command, args []string, prompt func(context.Context, string) error) (config.Entry, error) {
	entries, names, err := a.entries(cmd, args, prompt)
	switch {
	case err != nil:
		return config.Entry{}, err
	case len(names) == 1:
		return find(entries, names[0])
	case len(names) == 0 && len(entries) == 1:
		return entries[0], nil
	}
	return config.Entry{}, fmt.Errorf("name one server (there are: %s)", some(namesOf(entries)))
}

func find(entries []config.Entry, name string) (config.Entry, error) {
	names := namesOf(entries)
	if i := slices.Index(names, name); i >= 0 {
		return entries[i], nil
	}
	return config.Entry{}, fmt.Errorf("no server is named %q (there are: %s)", name, some(names))
}

func namesOf(entries []config.Entry) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Server.Name
	}
	return names
}

// howToLogIn says how to log in to a server. A URL may hold a secret, so it is not repeated.
func (s *source) howToLogIn(server string) string {
	if s.path == "" {
		return `"mcpvisor login" with the same URL`
	}
	return shellWords("mcpvisor", "login", server, "--config", s.path)
}

// completeServers offers the names in the file given by --config.
func (s *source) completeServers(_ *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	file, err := config.Load(s.path, config.Options{Dialect: config.Dialect(s.dialect)})
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return slices.DeleteFunc(namesOf(file.Entries), func(name string) bool {
		// Some shells expand what they are offered.
		unsafe := name != text.Line(name) || strings.ContainsAny(name, "$`<>")
		return unsafe || !strings.HasPrefix(name, prefix) || slices.Contains(args, name)
	}), cobra.ShellCompDirectiveNoFileComp
}

// completeServer is like completeServers, for the first argument alone.
func (s *source) completeServer(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.completeServers(cmd, args, prefix)
}
