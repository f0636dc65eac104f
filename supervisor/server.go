package supervisor

import (
	"errors"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcpvisor/mcpvisor/transport"
)

// Server describes a server to supervise.
type Server struct {
	// Name identifies it in errors, events and logs. It is any text of up to 256
	// bytes without control characters.
	Name string
	// Transport says how to reach it.
	Transport transport.Transport
	// Policy holds its limits and timeouts. The zero value is the defaults.
	Policy Policy
}

const maxName = 256

func (s Server) check() error {
	switch {
	case strings.TrimSpace(s.Name) == "":
		return errors.New("Name is empty")
	case len(s.Name) > maxName:
		return errors.New("Name is longer than 256 bytes")
	case !utf8.ValidString(s.Name) || strings.ContainsFunc(s.Name, unicode.IsControl):
		return errors.New("Name holds a control character or invalid UTF-8")
	case s.Transport == nil:
		return errors.New("Transport is not set")
	case reflect.ValueOf(s.Transport).Kind() == reflect.Pointer && reflect.ValueOf(s.Transport).IsNil():
		return errors.New("Transport is a nil pointer")
	}
	return nil
}
