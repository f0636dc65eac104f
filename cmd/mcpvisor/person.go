package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"charm.land/huh/v2"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// An action is a person's choice. The first three are also the protocol's.
type action string

const (
	accept  action = "accept"
	decline action = "decline"
	dismiss action = "cancel"
	browse  action = "browse"
	change  action = "change"
)

var (
	toDecline = huh.NewOption("Decline", decline)
	toDismiss = huh.NewOption("Dismiss without choosing", dismiss)
)

// A person answers servers' questions at the terminal, one at a time.
type person struct {
	*console
	// interrupt stands in for the signal, which Ctrl-C does not raise in a form.
	interrupt func()
}

func (p person) answer(ctx context.Context, question *mcp.ElicitParams) (result *mcp.ElicitResult, err error) {
	p.alone(func() {
		if err = ctx.Err(); err == nil {
			result, err = p.ask(ctx, question)
		}
	})
	if errors.Is(err, huh.ErrUserAborted) {
		p.interrupt()
		// An error now could overtake the cancellation, and be taken for the answer.
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return result, err
}

func (p person) ask(ctx context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	fmt.Fprintf(p.stderr, "%s\n%s\n", p.stderr.paint(bold, fmt.Sprintf("The server %q asks:", supervisor.AskedBy(ctx))), quoted("  ", question.Message))
	if question.Mode == "url" {
		p.showURL(question.URL)
	}
	if !p.canAsk {
		fmt.Fprintln(p.stderr, "Declined, since there is no terminal to ask on.")
		return &mcp.ElicitResult{Action: string(decline)}, nil
	}

	var chosen action
	var content map[string]any
	var err error
	if question.Mode == "url" {
		chosen, err = p.askToVisit(ctx, question.URL)
	} else {
		chosen, content, err = p.askToFill(ctx, question.RequestedSchema)
	}
	switch {
	case ctx.Err() != nil:
		fmt.Fprintln(p.stderr, "The question was withdrawn.")
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	}
	return &mcp.ElicitResult{Action: string(chosen), Content: content}, nil
}

func (p person) showURL(page string) {
	fmt.Fprintf(p.stderr, "It wants you to visit:\n  %s\n", text.Line(page))
	u, err := url.Parse(page)
	if err != nil || !isWebURL(page) {
		fmt.Fprintln(p.stderr, p.stderr.paint(yellow, "That is not a valid http or https URL."))
		return
	}
	host := strings.ToLower(u.Hostname())
	fmt.Fprintf(p.stderr, "That page is on %s.\n", p.stderr.paint(bold, host))
	if u.User != nil || strings.Contains(host, "xn--") || strings.ContainsFunc(host, func(r rune) bool { return r > unicode.MaxASCII }) {
		fmt.Fprintln(p.stderr, p.stderr.paint(yellow, "Take care: the address may be made to look like another."))
	}
}

func (p person) askToVisit(ctx context.Context, page string) (action, error) {
	// The first option is the one that a stray Enter chooses, so it opens nothing.
	chosen, err := p.choose(ctx, "Visit it?", huh.NewOption("I will open it myself", accept), huh.NewOption("Open it in my browser", browse), toDecline)
	if err != nil || chosen != accept && chosen != browse {
		return chosen, err
	}
	if chosen == browse {
		if err := openBrowser(page); err != nil {
			fmt.Fprintln(p.stderr, "It was not opened:", text.Line(err.Error()))
		}
	}
	return p.choose(ctx, "Have you finished there?", huh.NewOption("Yes, go on", accept), toDecline)
}

func (p person) askToFill(ctx context.Context, requested any) (action, map[string]any, error) {
	form := newForm(requested)
	if len(form) == 0 {
		// An Enter that was typed ahead must not pass for consent.
		chosen, err := p.choose(ctx, "Do you accept?", toDecline, huh.NewOption("Accept", accept))
		return chosen, nil, err
	}
	// This comes first, since a required field would bar the way to declining.
	chosen, err := p.choose(ctx, "Answer it?", huh.NewOption("Fill in the form", accept), toDecline)
	if err != nil || chosen != accept {
		return chosen, nil, err
	}
	for {
		if err := p.run(ctx, form.pages()...); err != nil {
			return "", nil, err
		}
		content, err := form.content()
		if err != nil {
			return "", nil, err
		}
		fmt.Fprint(p.stderr, form.review(content))
		chosen, err := p.choose(ctx, "Send these answers?", huh.NewOption("Send", accept), huh.NewOption("Change them", change), toDecline)
		if chosen != accept {
			content = nil
		}
		if err != nil || chosen != change {
			return chosen, content, err
		}
	}
}

func (p person) choose(ctx context.Context, title string, options ...huh.Option[action]) (chosen action, err error) {
	err = p.run(ctx, huh.NewGroup(huh.NewSelect[action]().Title(title).Options(append(options, toDismiss)...).Value(&chosen)))
	return chosen, err
}

func (p person) run(ctx context.Context, pages ...*huh.Group) error {
	return huh.NewForm(pages...).
		WithTheme(huh.ThemeFunc(huh.ThemeBase16)).
		WithProgramOptions(tea.WithOutput(p.stderr.File), tea.WithoutSignalHandler()).
		RunWithContext(ctx)
}
