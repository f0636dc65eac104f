package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
)

// A row is one line of the table.
type row struct {
	measure string
	// figures has one for each library. It is empty where the measure does not apply.
	figures                [libraries]string
	ratio, target, verdict string
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// atMost completes a row whose ratio must not pass limit.
func (r row) atMost(ratio float64, of string, limit float64) row {
	r.ratio, r.target, r.verdict = figure(ratio)+" × "+of, fmt.Sprintf("≤ %g", limit), verdict(ratio <= limit)
	return r
}

func printTable(rows []row, b *bench) {
	fmt.Printf("\n| Measure | %s | %s | %s | %s | Ratio | Target | Result |\n", mcpvisor, goSDK, mcpGo, raw)
	fmt.Println("|---|--:|--:|--:|--:|---|---|---|")
	for _, r := range rows {
		cells := append(append([]string{r.measure}, r.figures[:]...), r.ratio, r.target, r.verdict)
		for i, cell := range cells {
			cells[i] = cmp.Or(cell, "–")
		}
		fmt.Println("|", strings.Join(cells, " | "), "|")
	}
	fmt.Printf("\n%s.\n", hardware())
	if b.Quick {
		fmt.Println("Taken with -quick: the rounds are too few and too short to quote.")
	}
	if b.Profiles != "" {
		fmt.Println("Taken with -cpuprofile, which slows mcpvisor alone.")
	}
}

func hardware() string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	release := regexp.MustCompile(`^\d+\.\d+`).Find(kernel)
	memory, _ := strconv.ParseFloat(strings.TrimSuffix(procField("/proc/meminfo", "MemTotal"), " kB"), 64)
	return fmt.Sprintf("%s, %d CPUs (GOMAXPROCS %d), %.0f GiB; Linux %s %s; %s; go-sdk %s; mcp-go %s",
		cmp.Or(procField("/proc/cpuinfo", "model name"), "Unnamed processor"), runtime.NumCPU(), runtime.GOMAXPROCS(0),
		memory/(1<<20), release, runtime.GOARCH, runtime.Version(),
		moduleVersion("github.com/modelcontextprotocol/go-sdk"), moduleVersion("github.com/mark3labs/mcp-go"))
}

// procField returns the first value with that name in a file of "name: value" lines.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func moduleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return "of unknown version"
}

// figure prints three significant digits, or all those before the point.
func figure(x float64) string {
	switch {
	case x >= 100:
		return whole(x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	case x >= 0.1:
		return fmt.Sprintf("%.2f", x)
	}
	return fmt.Sprintf("%.3f", x)
}

// whole prints a positive number rounded, with its thousands set apart.
func whole(x float64) string {
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func duration(seconds float64) string {
	if seconds < 1e-3 {
		return figure(seconds*1e6) + " µs"
	}
	return figure(seconds*1e3) + " ms"
}

func kibibytes(bytes float64) string { return figure(bytes/1024) + " KiB" }
