package gateway

import (
	"context"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
)

// linkPatience is how long a result waits for other servers' listings. Without them its links are still right.
const linkPatience = time.Second

// relink gives a result the URIs that lead a client back to the server that it came from. sent is what that server got.
func (x *call) relink(v *view, sent mcp.Params, result mcp.Result) {
	if read, ok := result.(*mcp.ReadResourceResult); ok {
		for _, part := range read.Contents {
			if part != nil && part.URI == sent.(*mcp.ReadResourceParams).URI {
				part.URI = x.asked.(*mcp.ReadResourceParams).URI
			}
		}
	}
	if x.client.g.options.Server != "" {
		return
	}
	var links []*mcp.ResourceLink
	eachBlock(result, func(block mcp.Content) mcp.Content {
		if link, ok := block.(*mcp.ResourceLink); ok {
			links = append(links, link)
		}
		return block
	})
	if len(links) == 0 {
		return
	}
	// The call's context has its key and its requester, which are not for other servers.
	ctx, cancel := context.WithTimeout(x.client.life, linkPatience)
	defer cancel()
	hello := v.server.InitializeResult()
	serves := hello == nil || protocol.Supports(hello, &mcp.ReadResourceParams{}) == nil
	for _, link := range links {
		elsewhere := strings.HasPrefix(link.URI, scheme)
		// A client opens a page of the web by itself, and may a file that no server claims.
		if kind := schemeOf(link.URI); serves && !elsewhere && kind != "https" && kind != "http" {
			owner := x.client.ownerOf(ctx, link.URI, false)
			elsewhere = owner != v.server && (owner != nil || kind != "file")
		}
		if elsewhere {
			link.URI = qualified(v.name, link.URI)
		}
	}
}
