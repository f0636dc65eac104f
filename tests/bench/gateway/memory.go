package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A crowd is a number of tenants, each of which connects a client, makes one call and stays.
type crowd struct {
	name, era string
	size      int
	flags     []string
}

// isolated gives each tenant a process.
var isolated = []string{"--isolation", "tenant", "--max-processes", "1000", "--starts-per-second", "1000"}

var crowds = []crowd{
	{"a client of a shared server", legacy, 1000, nil},
	{"a client of a shared server", modern, 1000, nil},
	{"a client and its keyed session", legacy, 400, isolated},
	{"a client and its keyed session", modern, 400, isolated},
}

// A usage is what the gateway's process holds, without its servers'. Resident
// memory includes the room that the garbage collector keeps, as an operator must.
type usage struct{ kib, descriptors int }

func (g *gateway) usage() (usage, error) {
	dir := fmt.Sprintf("/proc/%d/", g.cmd.Process.Pid)
	kib, statusErr := strconv.Atoi(field(dir+"status", `VmRSS:\s*(\d+)`))
	open, err := os.ReadDir(dir + "fd")
	return usage{kib, len(open)}, errors.Join(statusErr, err)
}

func (b *bench) memory(ctx context.Context) error {
	fmt.Println("\n| Each idle tenant has | Protocol | Tenants | Resident with one | With all | For each | Descriptors for each |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|")
	for _, c := range crowds {
		one, all, err := b.gather(ctx, c)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", c.name, c.era, err)
		}
		fmt.Printf("| %s | %s | %d | %d MiB | %d MiB | %d KiB | %.1f |\n", c.name, c.era, c.size, one.kib>>10, all.kib>>10,
			(all.kib-one.kib)/(c.size-1), float64(all.descriptors-one.descriptors)/float64(c.size-1))
	}
	return nil
}

// gather returns the gateway's usage with one tenant and with all.
func (b *bench) gather(ctx context.Context, c crowd) (one, all usage, err error) {
	tokens, err := writeTokens(c.size)
	if err != nil {
		return one, all, err
	}
	defer os.Remove(tokens)
	g, err := b.startMcpvisor(ctx, c.era, append([]string{"--tokens", tokens}, c.flags...)...)
	if err != nil {
		return one, all, err
	}
	var sessions []*mcp.ClientSession
	defer func() {
		for _, session := range sessions {
			_ = session.Close()
		}
		g.stop()
	}()
	for i := range c.size {
		session, err := connect(ctx, g.transport(token(i)), c.era)
		if err != nil {
			return one, all, err
		}
		sessions = append(sessions, session)
		if err = echo(ctx, session, int64(i)); err == nil && i == 0 {
			one, err = g.usage()
		}
		if err != nil {
			return one, all, err
		}
	}
	all, err = g.usage()
	return one, all, err
}

func token(tenant int) string { return fmt.Sprintf("token-%032d", tenant) }

func writeTokens(tenants int) (path string, err error) {
	file, err := os.CreateTemp("", "bench-tokens")
	if err != nil {
		return "", err
	}
	var lines []byte
	for i := range tenants {
		lines = fmt.Appendf(lines, "tenant-%d %s\n", i, token(i))
	}
	_, err = file.Write(lines)
	return file.Name(), errors.Join(err, file.Close())
}
