//go:build linux

package limits

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

const (
	mib = 1 << 20
	// memoryCap bounds all of a host's writable memory. Past it the host dies.
	memoryCap = 768 * mib
	// The peaks allowed: to a host that holds no large message, and to one that does.
	small, large = 64 * mib, 8 * maxMessageBytes

	hostVariable = "LIMITS_HOST"
)

var buildDir string

func TestMain(m *testing.M) {
	chaos.Main()
	m.Run()
	_ = os.RemoveAll(buildDir)
}

// hostProgram is this one, built without the race detector, whose shadow
// memory no cap would hold and no peak should count.
var hostProgram = sync.OnceValues(func() (_ string, err error) {
	if info, _ := debug.ReadBuildInfo(); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return os.Executable()
	}
	if buildDir, err = os.MkdirTemp("", "limits"); err != nil {
		return "", err
	}
	program := filepath.Join(buildDir, "host")
	if out, err := exec.Command("go", "test", "-c", "-race=false", "-vet=off", "-o", program).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the host: %w\n%s", err, out)
	}
	return program, nil
})

func isHost() bool { return os.Getenv(hostVariable) != "" }

// runHost runs t again in a child process, and returns what that printed.
func runHost(t *testing.T) (string, error) {
	program, err := hostProgram()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), program, "-test.v", "-test.timeout=2m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	// The collector's settings and the number of threads both move the peak.
	cmd.Env = append(os.Environ(), hostVariable+"=1", "GOGC=100", "GOMEMLIMIT=off", "GOMAXPROCS=2")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func capMemory(t *testing.T) {
	must(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryCap, Max: memoryCap}))
}

// capped runs test in a host whose resident memory may not peak above allowed.
func capped(t *testing.T, allowed int, test func(*testing.T)) {
	if !isHost() {
		out, err := runHost(t)
		figures := regexp.MustCompile(`(?m)(?:refused|endured|peak) .*$`).FindAllString(out, -1)
		if err != nil || len(figures) == 0 {
			t.Fatalf("the host: %v\n%.8000s", err, out)
		}
		t.Log(strings.Join(figures, "; "))
		return
	}
	capMemory(t)
	test(t)
	// The parent's rusage would not do: it includes the servers.
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	must(t, err)
	t.Logf("peak %d MiB", kib>>10)
	if kib<<10 > allowed {
		t.Errorf("only %d MiB are allowed", allowed/mib)
	}
}

func TestHostThatHoardsDiesOfTheCap(t *testing.T) {
	if isHost() {
		capMemory(t)
		var hoard [][]byte
		for range 2 * memoryCap / (16 * mib) {
			hoard = append(hoard, make([]byte, 16*mib))
		}
		runtime.KeepAlive(hoard)
		return
	}
	if out, err := runHost(t); err == nil || !regexp.MustCompile("out of memory|cannot allocate memory").MatchString(out) {
		t.Errorf("a host that took twice the cap ended with %v:\n%.2000s", err, out)
	}
}
