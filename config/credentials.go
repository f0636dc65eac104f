package config

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/auth/oauth"
)

// A loginDraft holds an entry's own OAuth settings.
type loginDraft struct {
	oauth.Login
	wanted, refused bool
	// unattended asks for client credentials instead of a person's login.
	unattended bool
}

var ownOAuthKeys = keys{
	"clientId": func(d *draft, n *node) { d.login.Client.ID = d.text(n) },
	"clientSecret": func(d *draft, n *node) {
		d.login.Client.Secret = d.text(n)
		d.secrets = append(d.secrets, d.login.Client.Secret)
	},
	"issuer":      func(d *draft, n *node) { d.login.Client.Issuer = d.text(n) },
	"clientName":  func(d *draft, n *node) { d.login.Name = d.text(n) },
	"metadataUrl": func(d *draft, n *node) { d.login.MetadataURL = d.text(n) },
	"redirectUrl": (*draft).redirectURL,
	"scopes":      (*draft).scopes,
	"grant": func(d *draft, n *node) {
		d.login.unattended = oneOf(d, n, "login", "clientCredentials") == "clientCredentials"
	},
}

var oauthKeys = newTable(ownOAuthKeys,
	keys{
		"enabled":     func(d *draft, n *node) { d.login.refused = !d.flag(n) },
		"scope":       (*draft).scopes,
		"redirectUri": (*draft).redirectURL,
		"callbackPort": func(d *draft, n *node) {
			port := d.count(n)
			if port > 65535 {
				d.fail(n, "is not a port")
			}
			host := "127.0.0.1"
			if d.dialect == Claude { // the address that such clients are registered with
				host = "localhost"
			}
			d.login.RedirectURL = cmp.Or(d.login.RedirectURL, fmt.Sprintf("http://%s:%d/callback", host, port))
		},
	},
	alike(func(d *draft, n *node) {
		d.warn(n, "is not supported, and is ignored: the server itself says where and for what to log in")
	}, "authorizationUrl", "tokenUrl", "registrationUrl", "authServerMetadataUrl", "audiences", "tokenParamName"),
)

func (d *draft) oauth(n *node) {
	switch {
	case !d.claim("oauth", n):
	case n.kind == object:
		d.login.wanted = true
		d.object(n, oauthKeys)
	case fold(n.text) != "none" && (strings.HasPrefix(fold(n.text), "oauth") || d.flag(n)):
		d.login.wanted = true
	default:
		d.login.refused = true
	}
}

func (d *draft) redirectURL(n *node) {
	d.claim("redirectUrl", n)
	d.login.RedirectURL = d.text(n)
}

// scopes reads a list, or one string with spaces.
func (d *draft) scopes(n *node) {
	if !d.claim("scopes", n) {
		return
	}
	elements := []*node{n}
	if n.kind == list {
		elements = n.children
	}
	for _, element := range elements {
		d.login.Scopes = append(d.login.Scopes, strings.Fields(d.text(element))...)
	}
}

var ownTokenKeys = keys{
	"command": later("tokenCommand.command"),
	"args":    later("tokenCommand.args"),
	"cwd":     func(d *draft, n *node) { d.token.Dir = d.filePath(n) },
	"env": func(d *draft, n *node) {
		for _, m := range d.members(n, exactly) {
			put(&d.token.Env, d.variableName(m), d.expandPath(m, d.literal(m)))
		}
	},
}

var tokenKeys = newTable(ownTokenKeys)

func (d *draft) tokenCommand(n *node) {
	d.claim("tokenCommand", n)
	d.token.Dir = d.project
	command := n
	if n.kind == object {
		d.object(n, tokenKeys)
		command = cmp.Or(d.at["tokenCommand.command"], n)
	}
	d.token.Command, d.token.Args = d.commandLine(command, d.at["tokenCommand.args"], d.token.Dir)
}

// provider chooses where a remote server's tokens come from. It may be nowhere.
func (d *draft) provider() auth.Provider {
	own, command := d.login, d.at["tokenCommand"]
	wanted := own.wanted && !own.refused
	switch {
	case command != nil && wanted:
		d.fail(command, "stands beside OAuth settings: remove one")
		return nil
	case (command != nil || wanted) && d.hasHeader(isAuthorization):
		d.warn(cmp.Or(command, d.at["oauth"]), "is ignored, since the server has an Authorization header")
		return nil
	case command != nil:
		return d.token
	case wanted && own.unattended:
		return oauth.ClientCredentials{Client: own.Client, Scopes: own.Scopes}
	case !wanted && (own.refused || d.hasKey() || reflect.ValueOf(d.options.Login).IsZero()):
		return nil
	}

	login := d.options.Login
	// A client is replaced whole: a file must not send the host's secret to an issuer of its choice.
	if own.Client != (oauth.Client{}) {
		login.Client = own.Client
	}
	if own.Scopes != nil {
		login.Scopes = own.Scopes
	}
	login.Name = cmp.Or(own.Name, login.Name)
	login.MetadataURL = cmp.Or(own.MetadataURL, login.MetadataURL)
	login.RedirectURL = cmp.Or(own.RedirectURL, login.RedirectURL)
	return login
}

// headersHelper reads a line for the shell, which prints headers as JSON.
func (d *draft) headersHelper(n *node) {
	d.claim("tokenCommand", n)
	d.token = auth.Command{Command: "sh", Args: []string{"-c", d.literal(n)}, Dir: d.project}
	for _, name := range []string{"CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT"} {
		put(&d.token.Env, name, cmp.Or(os.Getenv(name), d.base))
	}
	if runtime.GOOS == "windows" {
		d.token.Command, d.token.Args[0] = "cmd", "/c"
	}
}
