package chaos

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strings"
)

// The steps in this file act on HTTP, below the protocol.

// post relies on newCall, which admits these steps only over HTTP.
func (c *call) post() *exchange { return c.req.out.(*exchange) }

// endWith ends the call with one last write to the response to its POST.
func (c *call) endWith(write func(*response) error) error {
	return cmp.Or(c.post().stream.do(c.ctx, write), errStop)
}

func (c *call) status(s step) error {
	challenge := c.inc.script().Challenge
	return c.endWith(func(w *response) error { return w.page(s.status, s.text, challenge) })
}

func (c *call) statusError(s step) error {
	return c.endWith(func(w *response) error {
		return w.refuse(s.status, c.req.id, failure(s.n, "call %s fails on purpose", c.ID))
	})
}

func (c *call) html(step) error { return c.status(step{status: http.StatusOK}) }

func (c *call) accepted(step) error {
	return c.endWith(func(w *response) error { return w.empty(http.StatusAccepted) })
}

func (c *call) cut(step) error { return c.endWith(func(*response) error { return errCut }) }

func (c *call) cutStream(step) error {
	head, _ := c.openText(false)
	return cmp.Or(c.post().events().do(c.ctx, func(w *response) error {
		return cmp.Or(w.write(strings.NewReader("event: message\ndata: "+head)), errCut)
	}), errStop)
}

// prime sends the event that lets a client resume, and asks it not to dally.
func prime(w *response, id string) error {
	return w.write(strings.NewReader("id: " + id + "\nretry: 10\ndata:\n\n"))
}

func (c *call) cutResumable(step) error {
	x, id := c.post(), rand.Text()
	x.plain = false
	return x.stream.do(c.ctx, func(w *response) error {
		x.visit.parked.put(id, func(w *response) error {
			if _, first := x.visit.parked.take(id); !first {
				return errCut
			}
			_ = w.open() // A lost connection shows in the relay too.
			return x.relay(w)
		})
		return cmp.Or(prime(w, id), errParked)
	})
}

func (c *call) cutUnresumable(s step) error {
	id := rand.Text()
	c.post().visit.parked.put(id, func(w *response) error { return w.page(cmp.Or(s.status, http.StatusBadRequest), "", "") })
	return c.endWith(func(w *response) error { return cmp.Or(prime(w, id), errCut) })
}

func (c *call) openStream(step) error {
	c.post().plain = false
	return c.post().stream.do(c.ctx, (*response).open)
}

func (c *call) plainJSON(step) error {
	c.post().plain = true
	return nil
}

func (c *call) askOnGET(step) error {
	defer func(own outlet) { c.out = own }(c.out)
	c.out = c.session.out
	return c.askAndNote(byForm, 1)
}

func (c *call) endGET(step) error {
	for _, s := range c.inc.sessions.values() {
		_ = s.out.close()
	}
	return nil
}

func (c *call) expireSessions(step) error {
	c.post().front.visits.clear()
	return nil
}
