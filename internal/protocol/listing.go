package protocol

import (
	"bytes"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/mcpvisor/mcpvisor/messages"
)

// Lists holds every listing that a server can have.
var Lists = []messages.List{messages.Tools, messages.Prompts, messages.Resources, messages.ResourceTemplates}

// A Listing is all the pages of one list. It never changes once it is made.
type Listing struct {
	List     messages.List
	Items    []Item
	Withheld []messages.Withheld
	// TTL is how long the listing stays fresh, if Expires.
	TTL     time.Duration
	Expires bool
	// Private says that it depends on who asked.
	Private bool

	byName map[string]int
}

// An Item is a tool, a prompt, a resource or a template.
type Item struct {
	// Name is what the item is asked for by: for a resource, its URI.
	Name string
	// JSON has its keys in a fixed order, so equal items have equal bytes. Each
	// reader decodes a copy of its own.
	JSON []byte
	// Repeatable says that a tool is annotated as read-only or idempotent.
	Repeatable bool
	// NeedsTask says that a tool can only be called as a task.
	NeedsTask bool

	mirrors mirrors
}

// Find returns the item of that name, or nil. A nil listing has no items.
func (l *Listing) Find(name string) *Item {
	if l == nil {
		return nil
	}
	if i, ok := l.byName[name]; ok {
		return &l.Items[i]
	}
	return nil
}

func (l *Listing) add(item Item) {
	if l.Find(item.Name) != nil {
		l.Withheld = append(l.Withheld, withheld(item.Name, "an earlier item has the same name"))
		return
	}
	if l.byName == nil {
		l.byName = map[string]int{}
	}
	l.byName[item.Name] = len(l.Items)
	l.Items = append(l.Items, item)
}

// Same reports whether two listings hold the same items, in any order.
func (l *Listing) Same(other *Listing) bool {
	return other != nil && len(l.Items) == len(other.Items) && !slices.ContainsFunc(l.Items, func(item Item) bool {
		twin := other.Find(item.Name)
		return twin == nil || !bytes.Equal(item.JSON, twin.JSON)
	})
}

// Result returns the whole listing as one page, which shares nothing with it.
func (l *Listing) Result() mcp.Result {
	cache := mcp.Cacheable{CacheScope: "private"}
	switch l.List {
	case messages.Prompts:
		return &mcp.ListPromptsResult{Cacheable: cache, Prompts: decodeItems[mcp.Prompt](l)}
	case messages.Resources:
		return &mcp.ListResourcesResult{Cacheable: cache, Resources: decodeItems[mcp.Resource](l)}
	case messages.ResourceTemplates:
		return &mcp.ListResourceTemplatesResult{Cacheable: cache, ResourceTemplates: decodeItems[mcp.ResourceTemplate](l)}
	}
	return &mcp.ListToolsResult{Cacheable: cache, Tools: decodeItems[mcp.Tool](l)}
}

func decodeItems[T any](l *Listing) []*T {
	items := make([]*T, len(l.Items))
	for i, item := range l.Items {
		_ = json.Unmarshal(item.JSON, &items[i]) // it was encoded from this type
	}
	return items
}

// ListOf returns the listing that params ask for, if they ask for one, and their cursor.
func ListOf(params mcp.Params) (list messages.List, cursor string) {
	switch p := params.(type) {
	case *mcp.ListToolsParams:
		return messages.Tools, p.Cursor
	case *mcp.ListPromptsParams:
		return messages.Prompts, p.Cursor
	case *mcp.ListResourcesParams:
		return messages.Resources, p.Cursor
	case *mcp.ListResourceTemplatesParams:
		return messages.ResourceTemplates, p.Cursor
	}
	return "", ""
}

func listParams(list messages.List, cursor string) mcp.Params {
	switch list {
	case messages.Prompts:
		return &mcp.ListPromptsParams{Cursor: cursor}
	case messages.Resources:
		return &mcp.ListResourcesParams{Cursor: cursor}
	case messages.ResourceTemplates:
		return &mcp.ListResourceTemplatesParams{Cursor: cursor}
	}
	return &mcp.ListToolsParams{Cursor: cursor}
}
