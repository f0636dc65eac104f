package main

import (
	"encoding/json"
	"testing"
)

func formOf(t *testing.T, properties string) form {
	var requested any
	if err := json.Unmarshal([]byte(`{"type": "object", "properties": `+properties+`}`), &requested); err != nil {
		t.Fatal(err)
	}
	return newForm(requested)
}

func TestUntouchedFormHoldsItsDefaultsAndNothingElse(t *testing.T) {
	content, err := formOf(t, `{
		"text": {"type": "string", "default": "a\u0007"}, "number": {"type": "number", "default": 1.5},
		"flag": {"type": "boolean", "default": false},
		"plain": {"type": "string", "enum": ["a", "b"], "default": "b"},
		"named": {"type": "string", "enum": ["a", "b"], "enumNames": ["A", "B"], "default": "b"},
		"titled": {"type": "string", "oneOf": [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}], "default": "b"},
		"many": {"type": "array", "items": {"enum": ["a", "b", "c"]}, "default": ["a", "c"]},
		"manyTitled": {"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}, {"const": "b"}]}, "default": ["b"]},
		"noText": {"type": "string"}, "noFlag": {"type": "boolean"}, "noChoice": {"enum": ["a"]},
		"noChoices": {"type": "array", "minItems": 1, "items": {"enum": ["a"]}}, "malformed": 7
	}`).content()
	got, _ := json.Marshal(content)
	const want = `{"flag":false,"many":["a","c"],"manyTitled":["b"],"named":"b","number":1.5,"plain":"b","text":"a\u0007","titled":"b"}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTypedAnswerIsHeldToItsSchema(t *testing.T) {
	for _, c := range []struct{ schema, bad, good, sent string }{
		{`{"type": "string", "minLength": 2}`, "1", "12", `"12"`},
		{`{"type": "string", "pattern": "^a+$"}`, "b", "aa", `"aa"`},
		{`{"type": "string", "maxLength": 1, "default": "a"}`, "ab", "", `""`},
		{`{"type": "string", "format": "email"}`, "A <a@example.com>", "a@example.com", `"a@example.com"`},
		{`{"type": "string", "format": "uri"}`, "example", "file:///a", `"file:///a"`},
		{`{"type": "string", "format": "date"}`, "2030-02-30", "2030-02-28", `"2030-02-28"`},
		{`{"type": "string", "format": "date-time"}`, "2030-02-28", "2030-02-28T09:00:00Z", `"2030-02-28T09:00:00Z"`},
		{`{"type": "integer"}`, "1.5", "2", `2`},
		{`{"type": "number", "minimum": 0}`, "-1", "0.5", `0.5`},
	} {
		f := formOf(t, `{"f": `+c.schema+`}`)[0]
		if _, err := f.parse(c.bad); err == nil {
			t.Errorf("%s takes %q", c.schema, c.bad)
		}
		value, err := f.parse(c.good)
		if sent, _ := json.Marshal(value); err != nil || string(sent) != c.sent {
			t.Errorf("%s makes %s, %v of %q", c.schema, sent, err, c.good)
		}
	}
}
