package main

import (
	"errors"
	"os"
	"os/exec"
	"strings"
)

func isWebURL(s string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(s), "://")
	return found && (scheme == "http" || scheme == "https")
}

// openBrowser hands a page to the person's browser, which is theirs to close.
func openBrowser(page string) error {
	if !isWebURL(page) {
		return errors.New("only http and https URLs are opened")
	}
	command := systemBrowser()
	if program := os.Getenv("BROWSER"); program != "" {
		command = []string{program}
	}
	browser := exec.Command(command[0], append(command[1:], page)...)
	browser.SysProcAttr = detached()
	if err := browser.Start(); err != nil {
		return err
	}
	return browser.Process.Release()
}
