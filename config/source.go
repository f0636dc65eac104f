package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"
)

const maxFileBytes = 10 << 20

var (
	errTooLarge   = errors.New("the file is larger than 10 MiB")
	errNotRegular = errors.New("this is a directory, a pipe or a device, not a regular file")
)

// A version identifies what a file held, or why it could not be read.
type version struct {
	digest [sha256.Size]byte
	// blank is true of a file that is missing or empty, as it may be in mid-save.
	blank bool
}

// sources records the files that one load has read, by path.
type sources map[string]version

// read returns a file's bytes, and records their version.
func (s sources) read(path string) ([]byte, error) {
	data, err := readRegular(path)
	if err == nil {
		s[path] = version{sha256.Sum256(data), len(data) == 0}
		return data, nil
	}
	s[path] = version{sha256.Sum256([]byte(err.Error())), true}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("the file cannot be read: %w", named.Err)
	}
	return nil, err
}

func readRegular(path string) ([]byte, error) {
	// Merely opening a device can have effects, so look first.
	if err := checkRegular(os.Stat(path)); err != nil {
		return nil, err
	}
	// A pipe may have taken the file's place since, and would block the open.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := checkRegular(f.Stat()); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errTooLarge
	}
	return data, err
}

func checkRegular(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errNotRegular
	case info.Size() > maxFileBytes:
		return errTooLarge
	}
	return nil
}

// decode turns a file as it was saved into UTF-8 with no BOM, whose lines end in LF.
func decode(data []byte) ([]byte, *Problem) {
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return nil, &Problem{Message: "the file is UTF-16, and ends in the middle of a character"}
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	data = bytes.TrimLeft(data, "\uFEFF")
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	for at := 0; at < len(data); {
		r, size := utf8.DecodeRune(data[at:])
		if r == 0 || (r == utf8.RuneError && size == 1) {
			return nil, &Problem{Line: 1 + bytes.Count(data[:at], []byte("\n")), Message: "the text is neither UTF-8 nor UTF-16: save the file as UTF-8"}
		}
		at += size
	}
	return data, nil
}

// utf16Order needs no BOM: every format here begins with an ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
