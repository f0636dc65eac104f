package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// journalHeader is the first line of a journal's file. JSON values follow,
	// one to a line.
	journalHeader = `{"chaos":1}` + "\n"
	pollInterval  = 5 * time.Millisecond
)

// A journal is a list that only grows. With a path it lives in a file, which
// any number of processes may append to, and which is open only during a call.
type journal[T any] struct {
	path string

	mu     sync.Mutex
	items  []T
	offset int64         // how much of the file items covers
	err    error         // the first failure to read the file
	grown  chan struct{} // closed by the next append in memory; nil if nobody waits
}

func (j *journal[T]) create() error {
	return writeFile(j.path, os.O_CREATE|os.O_EXCL, []byte(journalHeader))
}

func (j *journal[T]) append(item T) error {
	if j.path != "" {
		line, err := json.Marshal(item)
		if err != nil {
			return err
		}
		// The leading newline ends a line that a killed writer left unfinished.
		return writeFile(j.path, os.O_APPEND, fmt.Appendf(nil, "\n%s\n", line))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
	return nil
}

// read returns all items so far, which the caller must not change.
func (j *journal[T]) read() ([]T, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.path != "" && j.err == nil {
		if err := j.catchUp(); err != nil {
			j.err = fmt.Errorf("chaos: %w", err)
		}
	}
	return j.items, j.err
}

// await returns when the journal may hold more than n items.
func (j *journal[T]) await(ctx context.Context, n int) error {
	if j.path != "" {
		return sleep(ctx, pollInterval)
	}
	j.mu.Lock()
	if j.grown == nil {
		j.grown = make(chan struct{})
	}
	grown, size := j.grown, len(j.items)
	j.mu.Unlock()
	if size > n {
		return ctx.Err()
	}
	return wait(ctx, grown)
}

func (j *journal[T]) catchUp() error {
	info, err := os.Stat(j.path)
	if err != nil || info.Size() == j.offset {
		return err
	}
	f, err := os.Open(j.path)
	if err != nil {
		return err
	}
	defer f.Close()
	lines := bufio.NewReader(io.NewSectionReader(f, j.offset, info.Size()-j.offset))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		// A line that does not decode was cut short, so its effect never happened.
		var item T
		if j.offset == 0 {
			if string(line) != journalHeader {
				return fmt.Errorf("%s has an unknown format: it begins %.40q", j.path, line)
			}
		} else if len(line) > 1 && json.Unmarshal(line, &item) == nil {
			j.items = append(j.items, item)
		}
		j.offset += int64(len(line))
	}
}

func writeFile(path string, flag int, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|flag, 0o600)
	if err == nil {
		_, err = f.Write(data)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("chaos: %w", err)
	}
	return nil
}
