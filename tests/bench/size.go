package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// binarySize builds the same small program with each library. It needs the go
// command, and a working directory within the module.
func binarySize(ctx context.Context, _ *bench) ([]row, error) {
	const programs = "github.com/mcpvisor/mcpvisor/tests/bench/size/"
	dir, err := os.MkdirTemp("", "bench-size")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	var rows []row
	for _, build := range []struct{ name, flags string }{{"binary size", ""}, {"binary size, stripped", "-s -w"}} {
		out, err := exec.CommandContext(ctx, "go", "build", "-ldflags="+build.flags, "-o", dir, programs+"...").CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("go build: %w: %s", err, out)
		}
		r := row{measure: build.name}
		var mebibytes [libraries]float64
		for who, program := range map[library]string{mcpvisor: "mcpvisor", goSDK: "gosdk", mcpGo: "mcpgo"} {
			info, err := os.Stat(filepath.Join(dir, program))
			if err != nil {
				return nil, err
			}
			mebibytes[who] = float64(info.Size()) / (1 << 20)
			r.figures[who] = figure(mebibytes[who]) + " MiB"
		}
		r.ratio = fmt.Sprintf("%+.1f MiB over go-sdk", mebibytes[mcpvisor]-mebibytes[goSDK])
		rows = append(rows, r)
	}
	return rows, nil
}
