package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
)

// serve is a stdio server of one era that does as little as MCP allows, so that
// what stands before it is what is measured. Its tool echo returns its argument.
func serve(era string) error {
	const (
		identity = `{"name":"bench","version":"1"}`
		tools    = `"tools":[{"name":"echo","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]`
		cached   = `"resultType":"complete","ttlMs":0,"cacheScope":"public",`
	)
	called, results := `"content":[{"type":"text","text":%s}]`, map[string]string{
		"initialize": `"protocolVersion":"` + legacy + `","capabilities":{"tools":{}},"serverInfo":` + identity,
		"tools/list": tools,
		"ping":       "",
	}
	if era == modern {
		called, results = `"resultType":"complete",`+called, map[string]string{
			"server/discover": cached + `"supportedVersions":["` + modern + `"],"capabilities":{"tools":{}},` +
				`"_meta":{"io.modelcontextprotocol/serverInfo":` + identity + `}`,
			"tools/list": cached + tools,
		}
	}
	in, out := bufio.NewReaderSize(os.Stdin, 64<<10), bufio.NewWriterSize(os.Stdout, 64<<10)
	for {
		line, err := in.ReadSlice('\n')
		if len(line) == 0 {
			return nil
		} else if err != nil {
			return err
		}
		var r struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Arguments struct{ Text json.RawMessage }
			}
		}
		if err := json.Unmarshal(line, &r); err != nil {
			return err
		}
		result, known := results[r.Method]
		if r.Method == "tools/call" {
			result, known = fmt.Sprintf(called, r.Params.Arguments.Text), true
		}
		switch {
		case r.ID == nil:
		case known:
			_, _ = fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%s,"result":{%s}}`+"\n", r.ID, result)
		default:
			_, _ = fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"method not found"}}`+"\n", r.ID)
		}
		if in.Buffered() == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
}
