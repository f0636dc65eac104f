package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
)

func TestCheck(t *testing.T) {
	const fits, misfits, unusable = "fits", "does not fit", "unusable"
	laughs := `"d0":{}`
	for i := 1; i <= 60; i++ {
		laughs += fmt.Sprintf(`,"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, i, i-1)
	}
	const tree = `{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#"}}}}`
	const lookahead = `{"properties":{"a":{"type":"string","pattern":"^(?!x)"}}}`
	for _, c := range [][3]string{
		{`{"type":"object","required":["a"]}`, `{}`, misfits},
		{`{"$schema":"http://json-schema.org/draft-04/schema#","type":"integer"}`, `1.5`, misfits},
		{tree, `{"kids":[{"kids":[{}]}]}`, fits},
		{tree, `{"kids":[{"kids":[1]}]}`, misfits},
		{lookahead, `{"a":"y"}`, fits},
		{lookahead, `{"a":1}`, misfits},
		{`{"$ref":"#"}`, `1`, unusable},
		{`{"$ref":"#/$defs/d60","$defs":{` + laughs + `}}`, `1`, unusable},
		{`{"$ref":"http://127.0.0.1:1/schema"}`, `1`, unusable},
		{`{"$dynamicAnchor":"a","$dynamicRef":"#a"}`, `1`, unusable},
	} {
		got := fits
		if err := Check(json.RawMessage(c[0]), json.RawMessage(c[1])); errors.Is(err, ErrUnusable) {
			got = unusable
		} else if err != nil {
			got = misfits
		}
		if got != c[2] {
			t.Errorf("%.80s with %s: %s, want %s", c[0], c[1], got, c[2])
		}
	}
}
