// Package overview is the shape of status.json, which package admin writes and
// the status page and the command line read. It holds data and pure functions.
package overview

import (
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
)

// Overview is a supervisor at one moment.
type Overview struct {
	Version string    `json:"version"`
	Since   time.Time `json:"since"`
	Now     time.Time `json:"now"`
	Ready   bool      `json:"ready"`
	// StepSeconds is the length of each step of a [History], and Sampled the end of the last.
	StepSeconds float64   `json:"stepSeconds"`
	Sampled     time.Time `json:"sampled"`
	Servers     []Server  `json:"servers"`
	// Events has the newest first.
	Events []Event `json:"events"`
	// Detail is there if a server was asked for.
	Detail *Detail `json:"detail,omitempty"`
}

// Health sums up a state and a breaker.
type Health string

// Only a keyed server can be Degraded: some of its sessions are Failing.
const (
	Healthy  Health = "healthy"
	Idle     Health = "idle"
	Changing Health = "changing"
	Degraded Health = "degraded"
	Failing  Health = "failing"
)

// Server is a server with all of its sessions.
type Server struct {
	Name    string `json:"name"`
	Health  Health `json:"health"`
	KeyedBy string `json:"keyedBy,omitempty"`
	// Session is the server's own. If it is keyed, that only discovers listings.
	Session Session   `json:"session"`
	Keys    []Session `json:"keys,omitempty"`

	Total      Traffic `json:"total"`
	LastMinute Traffic `json:"lastMinute"`
	// PerSecond is the rate of calls in the last minute.
	PerSecond float64 `json:"perSecond"`
	History   History `json:"history"`

	Tools int `json:"tools"`
	// Warnings counts those of [Detail] and of its tools.
	Warnings int `json:"warnings"`
}

// Session is the part of [messages.Status] that is short.
type Session struct {
	Key        string           `json:"key,omitempty"`
	Health     Health           `json:"health"`
	State      messages.State   `json:"state"`
	Breaker    messages.Breaker `json:"breaker"`
	Generation uint64           `json:"generation"`
	Protocol   string           `json:"protocol,omitempty"`
	PID        int              `json:"pid,omitempty"`
	Standby    bool             `json:"standby,omitempty"`
	Failures   int              `json:"failures,omitempty"`
	Queued     int              `json:"queued,omitempty"`
	InFlight   int              `json:"inFlight,omitempty"`
	Questions  int              `json:"questions,omitempty"`
	NextRetry  time.Time        `json:"nextRetry,omitzero"`
	NextTrial  time.Time        `json:"nextTrial,omitzero"`
	LastError  string           `json:"lastError,omitempty"`
}

// Traffic counts the calls that ended in some time.
type Traffic struct {
	Calls      uint64  `json:"calls"`
	Failed     uint64  `json:"failed"`
	ToolErrors uint64  `json:"toolErrors"`
	Restarts   uint64  `json:"restarts"`
	P50        float64 `json:"p50Seconds"`
	P95        float64 `json:"p95Seconds"`
	P99        float64 `json:"p99Seconds"`
}

// History has an entry in each list for every step, the oldest first.
type History struct {
	Calls    []uint64  `json:"calls"`
	Failed   []uint64  `json:"failed"`
	P95      []float64 `json:"p95Seconds"`
	Crashes  []uint64  `json:"crashes"`
	Restarts []uint64  `json:"restarts"`
	// Health is that at the end of the step.
	Health []Health `json:"health"`
}

// Event is an entry of the timeline.
type Event struct {
	Time   time.Time `json:"time"`
	Server string    `json:"server,omitempty"`
	Key    string    `json:"key,omitempty"`
	// Health says whether the news is good or bad.
	Health Health `json:"health"`
	What   string `json:"what"`
	Why    string `json:"why,omitempty"`
	// Count is how often it happened in a row. Time and Why are those of the last.
	Count int `json:"count"`
}

// Detail is the long part of one session's status.
type Detail struct {
	Server   string   `json:"server"`
	Session  Session  `json:"session"`
	Stderr   string   `json:"stderr"`
	Warnings []string `json:"warnings"`
	// Tools has those with warnings first. MoreTools counts those that were left out.
	Tools     []Tool `json:"tools"`
	MoreTools int    `json:"moreTools,omitempty"`
}

// Tool is a tool that a server lists.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Hint is "read-only" or "idempotent" if the server says so, or "withheld".
	Hint     string   `json:"hint,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// HealthOf judges one session.
func HealthOf(s messages.Status) Health {
	switch {
	case s.State == messages.Down, s.State == messages.NeedsLogin, s.Breaker == messages.BreakerOpen:
		return Failing
	case s.State == messages.Idle:
		return Idle
	case s.State == messages.Ready && s.Breaker == messages.BreakerClosed:
		return Healthy
	}
	return Changing
}

// HealthOfAll judges a server by its keys' sessions, or without any by its own.
func HealthOfAll(own Session, keys []Session) Health {
	count := map[Health]int{}
	for _, s := range keys {
		count[s.Health]++
	}
	switch {
	case len(keys) == 0:
		return own.Health
	case count[Failing] == len(keys):
		return Failing
	case count[Failing] > 0, own.Health == Failing:
		return Degraded
	case count[Healthy] > 0:
		return Healthy
	case count[Changing] > 0:
		return Changing
	}
	return Idle
}
