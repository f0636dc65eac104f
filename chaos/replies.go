package chaos

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// The steps in this file answer a call, most of them wrongly.

func (c *call) reply(step) error { return c.succeed(c.result()) }

func (c *call) rpcError(s step) error {
	return c.fail(failure(s.n, "call %s fails on purpose", c.ID))
}

func (c *call) isError(step) error {
	result := object{"content": []object{textBlock("failed " + c.ID)}, "isError": true}
	return c.answer(c.req.response(result).reader())
}

func (c *call) duplicate(step) error {
	reply := c.req.response(c.result())
	return c.succeedWith(reply.reader(), reply.reader())
}

func (c *call) stringID(step) error {
	reply := c.req.response(c.result())
	if reply.ID[0] != '"' {
		reply.ID = encode(string(reply.ID))
	}
	return c.succeedWith(reply.reader())
}

func (c *call) undecodable(step) error { return c.succeed(object{"content": 7}) }

func (c *call) structured(step) error { return c.succeed(c.resultWith(object{"id": c.ID})) }

func (c *call) misfit(step) error { return c.succeed(c.resultWith(object{"id": 7})) }

func (c *call) unstructured(step) error { return c.succeed(c.resultWith(nil)) }

func (c *call) unknownBlock(step) error {
	unknown := object{"type": "hologram", "frames": 3}
	return c.succeed(object{"content": []object{textBlock(c.text()), unknown, textBlock("after " + c.ID)}})
}

func (c *call) task(step) error {
	now := time.Now().UTC().Format(time.RFC3339)
	task := object{"taskId": "task-" + c.ID, "status": "working", "createdAt": now, "lastUpdatedAt": now}
	if c.req.modern {
		task["resultType"], task["ttlMs"] = "task", nil
		return c.succeed(task)
	}
	task["ttl"] = nil
	return c.succeed(object{"task": task})
}

// openText returns a reply as far as the end of its text, with the string left
// open, and the rest of it.
func (c *call) openText(idLast bool) (head, tail string) {
	before, after := fmt.Sprintf(`"id":%s,`, c.req.id), ""
	if idLast {
		before, after = "", fmt.Sprintf(`,"id":%s`, c.req.id)
	}
	resultType := ""
	if c.req.modern {
		resultType = `"resultType":"complete",`
	}
	text := encode(c.text() + "\n")
	head = fmt.Sprintf(`{"jsonrpc":"2.0",%s"result":{%s"content":[{"type":"text","text":%s`, before, resultType, text[:len(text)-1])
	return head, `"}]}` + after + "}"
}

func (c *call) big(s step) error {
	head, tail := c.openText(s.text == "last")
	return c.succeedWith(io.MultiReader(strings.NewReader(head), repeat("x", s.n-len(head)-len(tail)), strings.NewReader(tail)))
}

func (c *call) endlessLine(step) error {
	head, _ := c.openText(false)
	return c.succeedWith(io.MultiReader(strings.NewReader(head), forever("x")))
}

func (c *call) truncate(step) error {
	head, _ := c.openText(false)
	return c.succeedWith(strings.NewReader(head))
}

func (c *call) nest(s step) error {
	// The message, the result and the structured content are three levels.
	depth := max(s.n-3, 1)
	whole := string(c.req.response(c.resultWith(nil)).bytes())
	return c.succeedWith(io.MultiReader(
		strings.NewReader(strings.TrimSuffix(whole, "}}")+`,"structuredContent":{"nest":`),
		repeat("[", depth), repeat("]", depth),
		strings.NewReader("}}}"),
	))
}

// repeat returns n bytes of a pattern, without holding them.
func repeat(pattern string, n int) io.Reader {
	return io.LimitReader(forever(pattern), int64(n))
}

// forever lengthens the pattern first, so that it is copied in large pieces.
func forever(pattern string) io.Reader {
	return &cycle{pattern: strings.Repeat(pattern, (32<<10)/len(pattern))}
}

// A cycle reads as its pattern, again and again.
type cycle struct {
	pattern string
	offset  int
}

func (c *cycle) Read(b []byte) (int, error) {
	n := copy(b, c.pattern[c.offset:])
	c.offset = (c.offset + n) % len(c.pattern)
	return n, nil
}
