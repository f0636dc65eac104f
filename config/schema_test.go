package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

func parsedSchema(t *testing.T) *jsonschema.Schema {
	s := new(jsonschema.Schema)
	check(t, json.Unmarshal(Schema(), s))
	return s
}

func validate(t *testing.T, content string) error {
	resolved, err := parsedSchema(t).Resolve(nil)
	check(t, err)
	var value any
	check(t, json.Unmarshal([]byte(content), &value))
	return resolved.Validate(value)
}

func TestEveryPolicyFieldHasAKeyAndASchema(t *testing.T) {
	values := map[reflect.Type]struct {
		written string
		read    any
	}{
		reflect.TypeFor[int]():               {`7`, 7},
		reflect.TypeFor[float64]():           {`0.5`, 0.5},
		reflect.TypeFor[bool]():              {`true`, true},
		reflect.TypeFor[time.Duration]():     {`"1m30s"`, 90 * time.Second},
		reflect.TypeFor[supervisor.Replay](): {`"always"`, supervisor.ReplayAlways},
	}
	for field := range reflect.TypeFor[policy]().Fields() {
		if field.Name == "IsFailure" { // a function
			continue
		}
		value, ok := values[field.Type]
		if !ok {
			t.Fatalf("Policy.%s has a type that no key reads", field.Name)
		}
		entry := `{"command": "x", "` + strings.ToLower(field.Name[:1]) + field.Name[1:] + `": ` + value.written + `}`
		if err := validate(t, `{"mcpServers": {"s": `+entry+`}}`); err != nil {
			t.Errorf("Policy.%s is not in the schema: %v", field.Name, err)
		}
		var want policy
		reflect.ValueOf(&want).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(value.read))
		e, _ := loadEntry(t, "mcpvisor.json", entry, Options{})
		equal(t, e.Server.Policy, want)
	}
}

func TestSchemaAndReaderHaveTheSameKeys(t *testing.T) {
	defs := parsedSchema(t).Defs
	shared, own := defs["shared"], defs["server"]
	for s, want := range map[*jsonschema.Schema]table{
		shared:                                  defaultKeys,
		shared.Properties["confine"]:            confineKeys,
		own:                                     newTable(ownKeys),
		own.Properties["tools"]:                 newTable(filterKeys),
		own.Properties["oauth"].AnyOf[1]:        newTable(ownOAuthKeys),
		own.Properties["tokenCommand"].AnyOf[2]: tokenKeys,
	} {
		equal(t, slices.Sorted(maps.Keys(s.Properties)), want.names)
	}
}

func TestSchemaTellsRightFromWrong(t *testing.T) {
	check(t, validate(t, sample{source: "mcpvisor.json"}.content(t)))
	for _, entry := range []string{`{}`, `{"command": "x", "agrs": []}`, `{"command": "x", "callTimeout": "30"}`} {
		if validate(t, `{"mcpServers": {"s": `+entry+`}}`) == nil {
			t.Errorf("%s was accepted", entry)
		}
	}
}
