package config

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func load(path string, o Options, read sources) (*File, error) {
	data, err := read.read(path)
	if err != nil {
		return nil, &Problem{Path: path, Message: err.Error(), cause: err}
	}
	data, problem := decode(data)
	if problem != nil {
		problem.Path = path
		return nil, problem
	}
	var plain struct {
		MCPServers map[string]struct {
			Command, URL string
			Args         []string
			Env, Headers map[string]string
			Disabled     bool
		}
	}
	if err := json.Unmarshal(data, &plain); err != nil {
		return nil, &Problem{Path: path, Message: err.Error()}
	}
	f := &File{Path: path, Dialect: MCPVisor}
	for _, name := range slices.Sorted(maps.Keys(plain.MCPServers)) {
		s := plain.MCPServers[name]
		server := supervisor.Server{Name: name, Transport: transport.Stdio{Command: s.Command, Args: s.Args, Env: s.Env}}
		if s.URL != "" {
			remote := transport.HTTP{URL: s.URL, Headers: s.Headers}
			if o.Login.Prompt != nil || o.Login.Store != nil {
				remote.Auth = o.Login
			}
			server.Transport = remote
		}
		f.Entries = append(f.Entries, Entry{Server: server, Enabled: !s.Disabled})
	}
	return f, nil
}
