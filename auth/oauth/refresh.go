package oauth

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/rs/zerolog"
	"golang.org/x/oauth2"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/internal/bearer"
	"github.com/mcpvisor/mcpvisor/internal/guard"
)

// A stored token with less time left is refreshed before it is used.
const leastLife = 10 * time.Second

// fetch renews the token without a person. It reads the store and refreshes under
// one lock, so of those who share a refresh token one spends it and the rest find
// its successor.
func (s *person) fetch(ctx context.Context, held string, why bearer.Reason) (bearer.Token, error) {
	required := s.config.Client.Issuer
	if known := s.finder.known(); known != nil {
		required = known.Issuer
	}
	token, err := withRecords(ctx, s.vault, func(all records) (bearer.Token, error) {
		issuer, record, ok := s.pick(all, required)
		if !ok {
			return bearer.Token{}, nil
		}
		if s.shouldRefresh(record, held, why) {
			next, err := s.refresh(ctx, issuer, record)
			if err != nil {
				return bearer.Token{}, err
			}
			s.noteRefresh(record.AccessToken, next.AccessToken, why)
			record, all[issuer] = next, next
		}
		s.mu.Lock()
		s.issuer = issuer
		s.mu.Unlock()
		if expiresWithin(record, 0) {
			return bearer.Token{}, nil
		}
		return bearer.Token{Value: record.AccessToken, Expiry: record.Expiry}, nil
	})
	if errors.Is(err, errStore) {
		if held == "" && why == bearer.Due {
			// The server may want no token. If it does, its rejection brings this error out.
			return bearer.Token{}, nil
		}
		err = backoff.Permanent(err)
	}
	return token, err
}

// pick returns the required issuer's record, or the latest while no issuer is known.
func (s *person) pick(all records, required string) (issuer string, record auth.Record, ok bool) {
	for name, r := range all {
		if (required == "" || sameIssuer(name, required)) && s.owns(r) && (!ok || r.Obtained.After(record.Obtained)) {
			issuer, record, ok = name, r, true
		}
	}
	return issuer, record, ok
}

func (s *person) owns(r auth.Record) bool {
	return s.config.Client.ID == "" || s.config.Client.ID == r.ClientID
}

// recordAt returns what a login at issuer can build on, which may be nothing.
func (s *person) recordAt(all records, issuer string) (auth.Record, error) {
	if _, record, ok := s.pick(all, issuer); ok {
		return record, nil
	}
	if client := s.config.Client; client.ID != "" && client.Issuer == "" {
		for bound, r := range all {
			if r.ClientID == client.ID {
				return auth.Record{}, errOtherIssuer(issuer, bound)
			}
		}
	}
	return auth.Record{}, nil
}

func expiresWithin(r auth.Record, d time.Duration) bool {
	return !r.Expiry.IsZero() && time.Until(r.Expiry) <= d
}

func (s *person) shouldRefresh(r auth.Record, held string, why bearer.Reason) bool {
	switch {
	case r.RefreshToken == "":
		return false
	case r.AccessToken != held || why == bearer.Changed:
		return expiresWithin(r, min(leastLife, r.Expiry.Sub(r.Obtained)/10))
	case why == bearer.Rejected:
		s.mu.Lock()
		defer s.mu.Unlock()
		return held != s.untried
	}
	return true
}

func (s *person) noteRefresh(old, next string, why bearer.Reason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if why == bearer.Rejected {
		s.untried, s.logins = next, 0
	} else if old == s.untried {
		s.untried = next
	}
}

// refresh returns the record's successor. A refusal is no error: the access
// token may last a while yet, and after that only a login helps.
func (s *person) refresh(ctx context.Context, issuer string, r auth.Record) (auth.Record, error) {
	// The answer holds the only copy of the next refresh token, so it is worth a moment of Close's time.
	ctx, cancel := guard.Linger(ctx, guard.Grace/2)
	defer cancel()
	if known := s.finder.known(); known != nil && sameIssuer(known.Issuer, issuer) {
		r.TokenURL = known.TokenEndpoint
	}
	token, err := s.finder.token(ctx, s.endpoint(issuer, r), url.Values{
		"grant_type": {"refresh_token"}, "refresh_token": {r.RefreshToken}, "resource": {r.Audience},
	})
	if refusal, ok := errors.AsType[*bearer.Refusal](err); ok {
		s.target.Log.Write(zerolog.WarnLevel, func(e *zerolog.Event) { e.Err(refusal).Msg("the token was not refreshed") })
		switch refusal.Code {
		case "invalid_grant":
			r.RefreshToken = ""
		case "invalid_client":
			r.RedirectURL = "" // the next login registers anew
		}
		return r, nil
	}
	if err != nil {
		return r, err
	}
	return withToken(r, token), nil
}

// endpoint adds the host's secret or key to a record, which never holds them.
func (s *person) endpoint(issuer string, r auth.Record) endpoint {
	client := s.config.Client
	if client.ID == "" {
		client = Client{ID: r.ClientID, Secret: r.ClientSecret}
	}
	return endpoint{issuer, r.TokenURL, client, r.AuthMethod}
}

func withToken(r auth.Record, token *oauth2.Token) auth.Record {
	r.AccessToken, r.RefreshToken = token.AccessToken, token.RefreshToken
	r.Obtained, r.Expiry = time.Now().UTC(), token.Expiry.UTC()
	if granted, _ := token.Extra("scope").(string); granted != "" {
		r.Scope = granted
	}
	return r
}
