// Gateway measures `mcpvisor serve` beside a direct connection and beside npm's
// supergateway, with the same server and go-sdk's client, and prints Markdown
// tables. Run it with `make bench-gateway`, which gives it a network namespace
// that has only loopback. It needs Linux.
//
// It fails if a result is wrong, or if supergateway is not beaten.
//
// # Concurrency
//
// One route is called at a time, and the others' processes are idle. The server
// is this program run again.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	legacy = "2025-11-25"
	modern = "2026-07-28"

	// patience turns a hang into a failure.
	patience = 10 * time.Minute
)

// A bench holds the settings of a run.
type bench struct {
	self, mcpvisor, supergateway string
	rounds                       int
	turn, warmUp                 time.Duration
	lastPort                     int
}

func main() {
	run := compare
	if len(os.Args) == 3 && os.Args[1] == "server" {
		run = func() error { return serve(os.Args[2]) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench-gateway:", err)
		os.Exit(1)
	}
}

func compare() (err error) {
	b := &bench{lastPort: 20000}
	flag.StringVar(&b.mcpvisor, "mcpvisor", "", "the `program`")
	flag.StringVar(&b.supergateway, "supergateway", "", "its package's `directory`")
	flag.IntVar(&b.rounds, "rounds", 9, "how many turns each route takes")
	flag.DurationVar(&b.turn, "turn", 250*time.Millisecond, "how long a turn lasts")
	flag.DurationVar(&b.warmUp, "warm-up", 4*time.Second, "how long each gateway is called first, for Node.js to compile its hot paths")
	only := flag.String("only", "", "measure only `calls` or memory")
	flag.Parse()
	switch {
	case b.mcpvisor == "" || b.supergateway == "" || !onlyLoopback():
		return errors.New("run `make bench-gateway`, which makes a network namespace with only loopback")
	case b.rounds < 1 || b.turn <= 0:
		return errors.New("-rounds and -turn must be positive")
	case *only != "" && *only != "calls" && *only != "memory":
		return fmt.Errorf("-only is %q, not calls or memory", *only)
	}
	if b.self, err = os.Executable(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	if *only != "memory" {
		err = b.calls(ctx)
	}
	if *only != "calls" {
		err = errors.Join(err, b.memory(ctx))
	}
	fmt.Printf("\n%s.\n", b.platform())
	return err
}

// onlyLoopback lets pass the dormant tunnels that some kernels put in each namespace.
func onlyLoopback() bool {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback == 0 && (i.Flags&net.FlagUp != 0 || len(i.HardwareAddr) > 0) {
			return false
		}
	}
	return err == nil
}

func (b *bench) platform() string {
	node, _ := exec.Command("node", "--version").Output()
	return fmt.Sprintf("%s, %d CPUs; %s; Node.js %s; supergateway %s", field("/proc/cpuinfo", `model name\s*: (.*)`), runtime.NumCPU(),
		runtime.Version(), strings.TrimSpace(string(node)), field(b.supergateway+"/package.json", `"version": "(.*)"`))
}

// field returns the pattern's group at its first match in a file, or "".
func field(path, pattern string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}
