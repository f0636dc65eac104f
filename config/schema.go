package config

import _ "embed" // for the schema

//go:embed mcpvisor.schema.json
var schema string

// Schema returns the JSON Schema of mcpvisor's own dialect, for editors.
func Schema() []byte { return []byte(schema) }
