//go:build interop && unix

package interop

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A way is how a client is to reach the gateway: at a URL, or by starting it.
type way struct {
	Protocol string   `json:"protocol"`
	URL      string   `json:"url,omitempty"`
	Command  []string `json:"command,omitempty"`
}

// An order has a client make a call or answer a question, or else list the tools.
type order struct {
	Call   *mcp.CallToolParams `json:"call,omitempty"`
	Answer object              `json:"answer,omitempty"`
}

// A report is something that a client saw.
type report struct {
	Kind     string // result, tools, progress, question, changed or error
	Result   *mcp.CallToolResult
	Tools    []*mcp.Tool
	Progress float64
	Error    string
}

// A puppet is an official client. It follows orders until there are no more, and then leaves.
type puppet func(ctx context.Context, w way, stderr *os.File, orders <-chan order, tell func(report)) error

func typeScriptClient(ctx context.Context, w way, stderr *os.File, orders <-chan order, tell func(report)) error {
	argument, err := json.Marshal(w)
	node := exec.CommandContext(ctx, "node", npmDir+"/client.mjs", string(argument))
	node.Stderr = stderr
	in, inErr := node.StdinPipe()
	out, outErr := node.StdoutPipe()
	if err := errors.Join(err, inErr, outErr); err != nil {
		return err
	} else if err := node.Start(); err != nil {
		return err
	}
	go func() { // ends with the orders
		defer in.Close()
		for o := range orders {
			_ = json.NewEncoder(in).Encode(o)
		}
	}()
	for lines := json.NewDecoder(out); lines.More(); {
		var r report
		if err = lines.Decode(&r); err != nil {
			break
		}
		tell(r)
	}
	return errors.Join(err, node.Wait())
}

func goClient(ctx context.Context, w way, stderr *os.File, orders <-chan order, tell func(report)) error {
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: w.URL}
	if w.URL == "" {
		gateway := exec.Command(w.Command[0], w.Command[1:]...)
		gateway.Stderr = stderr
		transport = &mcp.CommandTransport{Command: gateway}
	}
	var mu sync.Mutex
	var latest chan object // takes the answer to the latest question
	client := mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			answer := make(chan object, 1)
			mu.Lock()
			latest = answer
			mu.Unlock()
			tell(report{Kind: "question"})
			select {
			case content := <-answer:
				return &mcp.ElicitResult{Action: "accept", Content: content}, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		},
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			tell(report{Kind: "progress", Progress: r.Params.Progress})
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { tell(report{Kind: "changed"}) },
	})
	session, err := client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: w.Protocol})
	if err != nil {
		return err
	}
	follow := func(o order) (r report, err error) {
		if o.Call != nil {
			o.Call.SetProgressToken(o.Call.Name)
			result, err := session.CallTool(ctx, o.Call)
			return report{Kind: "result", Result: result}, err
		}
		list, err := session.ListTools(ctx, nil)
		if err != nil {
			return r, err
		}
		return report{Kind: "tools", Tools: list.Tools}, nil
	}
	var requests sync.WaitGroup
	defer requests.Wait()
	for o := range orders {
		if o.Answer != nil {
			mu.Lock()
			latest <- o.Answer
			mu.Unlock()
			continue
		}
		requests.Go(func() {
			r, err := follow(o)
			if err != nil {
				r = report{Kind: "error", Error: err.Error()}
			}
			tell(r)
		})
	}
	if got := session.InitializeResult().ProtocolVersion; got != w.Protocol {
		err = errors.New("the session spoke " + got)
	}
	return errors.Join(err, session.Close())
}
