package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A resource has either a URI or, if it is a template, a URITemplate.
type resource struct {
	Server      string `json:"server"`
	URI         string `json:"uri,omitempty"`
	URITemplate string `json:"uriTemplate,omitempty"`
	Name        string `json:"name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	MIMEType    string `json:"mimeType,omitempty"`
	Size        int64  `json:"size,omitempty"`
}

func (a *app) resourcesCommand() *cobra.Command {
	return listing[resource]{
		name:   "resources",
		short:  "List the servers' resources and resource templates",
		fetch:  fetchResources,
		header: []string{"SERVER", "URI", "TYPE", "NAME"},
		row: func(r resource) []string {
			return []string{r.Server, cmp.Or(r.URI, r.URITemplate), cmp.Or(r.MIMEType, "-"), cmp.Or(r.Title, r.Name)}
		},
	}.command(a)
}

func fetchResources(ctx context.Context, s *supervisor.Session) ([]resource, error) {
	var all []resource
	resources, resourcesErr := collect(s.Resources(ctx, nil))
	for _, r := range resources {
		all = append(all, resource{Server: s.Name(), URI: r.URI, Size: r.Size,
			Name: r.Name, Title: r.Title, Description: r.Description, MIMEType: r.MIMEType})
	}
	templates, templatesErr := collect(s.ResourceTemplates(ctx, nil))
	for _, t := range templates {
		all = append(all, resource{Server: s.Name(), URITemplate: t.URITemplate,
			Name: t.Name, Title: t.Title, Description: t.Description, MIMEType: t.MIMEType})
	}
	return all, cmp.Or(resourcesErr, templatesErr)
}
