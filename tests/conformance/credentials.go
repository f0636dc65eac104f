package main

import (
	"context"
	"net/http"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/auth/oauth"
)

// provider chooses the grant that the scenario's credentials are for.
func (s scenario) provider() (auth.Provider, error) {
	client := oauth.Client{Issuer: s.Issuer, ID: s.ClientID, Secret: s.ClientSecret}
	if s.PrivateKeyPEM != "" {
		key, err := jwt.ParseECPrivateKeyFromPEM([]byte(s.PrivateKeyPEM))
		if err != nil {
			return nil, err
		}
		client.Key = key
	}
	switch {
	case strings.HasPrefix(s.Name, "auth/client-credentials-"):
		return oauth.ClientCredentials{Client: client}, nil
	case s.WorkloadJWT != "":
		return oauth.WorkloadIdentity{
			Client:    client,
			Assertion: func(context.Context, string) (string, error) { return s.WorkloadJWT, nil },
		}, nil
	case s.IDToken != "":
		return oauth.Enterprise{
			Client:           client,
			IdentityProvider: oauth.Client{Issuer: s.IDPIssuer, ID: s.IDPClientID},
			IDToken:          func(context.Context) (string, error) { return s.IDToken, nil },
		}, nil
	}
	// The suite expects this very address, and nothing serves it.
	return oauth.Login{Client: client, MetadataURL: "https://conformance-test.local/client-metadata.json", Prompt: browse}, nil
}

// browse plays the person. The suite's issuers approve at once, with a redirect.
func browse(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	return res.Body.Close()
}
