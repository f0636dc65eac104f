package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/internal/bearer"
	"github.com/mcpvisor/mcpvisor/messages"
)

// An attempt is what one login starts from.
type attempt struct {
	*authority
	stored auth.Record
	// scopes are to be asked for: those that stored has, and the missing ones.
	scopes, missing scopes
}

var errLoginTimeout = fmt.Errorf("nobody finished it in %v", loginTimeout)

// logIn runs one login, and leaves its token in the cache.
func (s *person) logIn(ctx context.Context, a attempt, rejected string) error {
	bounded, cancel := context.WithTimeoutCause(ctx, loginTimeout, errLoginTimeout)
	defer cancel()
	record, err := s.authorize(bounded, a)
	if err != nil {
		// An outage before anybody was asked is no reason not to try again.
		if errors.Is(err, messages.ErrNeedsLogin) && ctx.Err() == nil {
			s.noteFailure(ctx, a, err)
		}
		return cmp.Or(context.Cause(ctx), err)
	}

	s.mu.Lock()
	if rejected != s.untried {
		s.logins = 0
	}
	s.logins++
	s.untried, s.asked, s.failure = record.AccessToken, a.scopes, nil
	s.mu.Unlock()
	if err := s.edit(ctx, func(all records) { all[a.Issuer] = record }); err != nil {
		return err
	}
	return s.Reload(ctx)
}

func (s *person) edit(ctx context.Context, change func(records)) error {
	_, err := withRecords(ctx, s.vault, func(all records) (struct{}, error) { change(all); return struct{}{}, nil })
	return err
}

func (s *person) noteFailure(ctx context.Context, a attempt, err error) {
	s.mu.Lock()
	s.failure = err
	s.mu.Unlock()
	// An issuer that has forgotten a client tells only the browser, so the next
	// login registers anew.
	_ = s.edit(ctx, func(all records) {
		if r, ok := all[a.Issuer]; ok && r.ClientID == a.stored.ClientID {
			r.RedirectURL = ""
			all[a.Issuer] = r
		}
	})
}

func (s *person) authorize(ctx context.Context, a attempt) (auth.Record, error) {
	page, err := url.Parse(a.AuthorizationEndpoint)
	if err == nil {
		err = s.finder.permit(page)
	}
	if err != nil {
		return auth.Record{}, fmt.Errorf("the authorization endpoint of %.200q: %w", a.Issuer, err)
	}
	if !slices.Contains(a.CodeChallengeMethodsSupported, "S256") {
		return auth.Record{}, fmt.Errorf("issuer %.200q does not support PKCE with S256", a.Issuer)
	}
	door, err := listen(s.redirect, a.stored.RedirectURL)
	if err != nil {
		return auth.Record{}, fmt.Errorf("%w: listening for the browser: %w", messages.ErrNeedsLogin, err)
	}
	defer door.close()

	wanted := a.scopes
	if len(wanted) > 0 && slices.Contains(a.ScopesSupported, "offline_access") {
		// Named alone, it would displace the issuer's default scopes.
		wanted = wanted.with([]string{"offline_access"})
	}
	record, err := s.identify(ctx, a, door.url, wanted)
	if err != nil {
		return record, err
	}
	record.Scope, record.Audience, record.TokenURL = wanted.String(), a.audience, a.TokenEndpoint

	s.target.Login(true)
	defer s.target.Login(false)
	token, err := s.approve(ctx, a, door, record)
	if errors.Is(err, messages.ErrNeedsLogin) {
		return record, err
	} else if err != nil {
		return record, fmt.Errorf("%w: the login failed: %w", messages.ErrNeedsLogin, err)
	}
	return withToken(record, token), nil
}

// approve sends a person to the issuer, and redeems the code that they bring back.
func (s *person) approve(ctx context.Context, a attempt, door *door, r auth.Record) (*oauth2.Token, error) {
	verifier := oauth2.GenerateVerifier()
	config := oauth2.Config{
		ClientID: r.ClientID, RedirectURL: door.url, Scopes: parseScopes(r.Scope),
		Endpoint: oauth2.Endpoint{AuthURL: a.AuthorizationEndpoint},
	}
	page := config.AuthCodeURL(door.state, oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", a.audience))
	answer, err := door.await(ctx, func(ctx context.Context) error { return s.config.Prompt(ctx, page) })
	if err != nil {
		return nil, err
	}
	// RFC 9207 compares letter by letter, and before even an error is believed.
	if (answer.Has("iss") || a.AuthorizationResponseIssParameterSupported) && answer.Get("iss") != a.Issuer {
		return nil, fmt.Errorf("the browser's answer does not come from issuer %.200q", a.Issuer)
	}
	if answer.Has("error") || answer.Get("code") == "" {
		said := cmp.Or(answer.Get("error"), "no code")
		if description := answer.Get("error_description"); description != "" {
			said += " (" + description + ")"
		}
		return nil, errors.New("the authorization server answered: " + bearer.Quote(said, s.target.Secrets))
	}
	return s.finder.token(ctx, s.endpoint(a.Issuer, r), url.Values{
		"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "code_verifier": {verifier},
		"redirect_uri": {door.url}, "resource": {a.audience},
	})
}

// identify returns a record that holds only the client to log in as. An issuer may hold
// a client to the scopes that it registered, so one that wants more registers anew.
func (s *person) identify(ctx context.Context, a attempt, redirect string, wanted scopes) (auth.Record, error) {
	outgrown := a.stored.Scope != "" && len(a.missing) > 0 && a.RegistrationEndpoint != ""
	switch old := a.stored; {
	case s.config.Client.ID != "":
		return auth.Record{ClientID: s.config.Client.ID, AuthMethod: s.config.Client.method(a.TokenEndpointAuthMethodsSupported)}, nil
	case s.config.MetadataURL != "" && a.ClientIDMetadataDocumentSupported:
		return auth.Record{ClientID: s.config.MetadataURL, AuthMethod: methodNone}, nil
	case old.RedirectURL == redirect && !outgrown && (old.ClientExpiry.IsZero() || time.Until(old.ClientExpiry) > loginTimeout):
		return auth.Record{
			ClientID: old.ClientID, AuthMethod: old.AuthMethod,
			ClientSecret: old.ClientSecret, ClientExpiry: old.ClientExpiry, RedirectURL: redirect,
		}, nil
	case a.RegistrationEndpoint == "":
		return auth.Record{}, needsLogin(fmt.Sprintf("issuer %.200q does not register clients, so it needs a client ID", a.Issuer))
	}
	record, err := s.register(ctx, a, redirect, wanted)
	if len(wanted) > 0 && errors.Is(err, messages.ErrNeedsLogin) {
		return s.register(ctx, a, redirect, nil) // others let no client choose its scopes
	}
	return record, err
}

func (s *person) register(ctx context.Context, a attempt, redirect string, wanted scopes) (auth.Record, error) {
	supported, method := a.TokenEndpointAuthMethodsSupported, methodNone
	if len(supported) > 0 && !slices.Contains(supported, methodNone) {
		method = secretMethod(supported)
	}
	watch := &statusWatch{RoundTripper: s.finder.web}
	client := *s.finder.client
	client.Transport = watch
	got, err := oauthex.RegisterClient(ctx, a.RegistrationEndpoint, &oauthex.ClientRegistrationMetadata{
		ClientName: cmp.Or(s.config.Name, "mcpvisor"), ApplicationType: "native", RedirectURIs: []string{redirect}, Scope: wanted.String(),
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"}, TokenEndpointAuthMethod: method,
	}, &client)
	if err != nil {
		return auth.Record{}, s.explainRegistration(err, watch.status)
	}
	s.target.Secrets.Add(got.ClientSecret)

	switch method = got.TokenEndpointAuthMethod; {
	case got.ClientSecret == "":
		method = methodNone
	case method != methodNone && method != methodBasic && method != methodPost:
		method = secretMethod(supported)
	}
	return auth.Record{
		ClientID: got.ClientID, AuthMethod: method,
		ClientSecret: got.ClientSecret, ClientExpiry: got.ClientSecretExpiresAt.UTC(), RedirectURL: redirect,
	}, nil
}

// explainRegistration rewords go-sdk's errors, which quote a body that may hold a secret.
func (s *person) explainRegistration(err error, status int) error {
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("registering the client: %w", unreachable)
	}
	if bearer.Passing(status) {
		return fmt.Errorf("registering the client: status %d", status)
	}
	said := fmt.Sprint("status ", status)
	if refusal, ok := errors.AsType[*oauthex.ClientRegistrationError](err); ok {
		said = bearer.Quote(refusal.ErrorCode+" "+refusal.ErrorDescription, s.target.Secrets)
	}
	return needsLogin("the client was not registered (" + said + "), so the server needs a client ID or another kind of credential")
}

// A statusWatch notes the status of the last response.
type statusWatch struct {
	http.RoundTripper
	status int
}

func (w *statusWatch) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := w.RoundTripper.RoundTrip(req)
	if err == nil {
		w.status = res.StatusCode
	}
	return res, err
}
