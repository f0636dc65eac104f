package oauth_test

import (
	"context"
	"fmt"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/auth/oauth"
	"github.com/mcpvisor/mcpvisor/transport"
)

func ExampleLogin() {
	server := transport.HTTP{
		URL: "https://mcp.example.com/mcp",
		Auth: oauth.Login{
			Store: auth.FileStore{},
			Prompt: func(_ context.Context, url string) error {
				_, err := fmt.Println("Log in at", url)
				return err
			},
		},
	}
	fmt.Println(server.Auth)
	// Output: OAuth login
}
