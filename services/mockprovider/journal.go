package mockprovider

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	journalName   = "provider.jsonl"
	journalHeader = `{"journal":"payonce mock provider","version":1}` + "\n"
)

// journal is an append-only file of records, one a line. A flushed record is
// with the operating system: safe from kill -9, though not from a power cut.
// A nil journal keeps nothing.
type journal struct {
	mu      sync.Mutex // guards pending
	pending bytes.Buffer

	writing   sync.Mutex   // guards unwritten and file
	unwritten bytes.Buffer // after a failure, the next flush goes on from the first byte that is missing
	file      *os.File
}

// openJournal passes every complete record in dir to restore.
func openJournal(dir string, restore func(record) error) (*journal, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, journalName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	size, err := replay(bufio.NewReaderSize(file, 1<<16), restore)
	if err == nil {
		// A last line without its newline was cut short by a crash, and never acknowledged.
		err = os.Truncate(file.Name(), size)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	j := &journal{file: file}
	if size == 0 {
		j.pending.WriteString(journalHeader)
	}
	return j, nil
}

// replay returns the size of the complete lines.
func replay(r *bufio.Reader, restore func(record) error) (size int64, err error) {
	for number := 1; ; number++ {
		line, err := r.ReadBytes('\n')
		switch {
		case number == 1 && !strings.HasPrefix(journalHeader, string(line)):
			return 0, errors.New("not a version 1 journal: use the release that wrote it, or another folder")
		case errors.Is(err, io.EOF):
			return size, nil
		case err != nil:
			return 0, err
		}
		size += int64(len(line))
		if number == 1 {
			continue
		}
		var rec record
		if err = json.Unmarshal(line, &rec); err == nil {
			err = restore(rec)
		}
		if err != nil {
			return 0, fmt.Errorf("line %d is damaged (%w): restore the file, or use another folder", number, err)
		}
	}
}

func (j *journal) add(r record) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	_ = json.NewEncoder(&j.pending).Encode(r) // a record always encodes
}

// flush returns once every record added so far is written. Whoever gets to the
// file first writes for all who wait behind it.
func (j *journal) flush() error {
	if j == nil {
		return nil
	}
	j.writing.Lock()
	defer j.writing.Unlock()

	j.mu.Lock()
	j.unwritten.Write(j.pending.Bytes())
	j.pending.Reset()
	j.mu.Unlock()

	if _, err := j.unwritten.WriteTo(j.file); err != nil {
		return fmt.Errorf("the journal cannot be written; make room under --provider-data: %w", err)
	}
	return nil
}

func (j *journal) close() error {
	if j == nil {
		return nil
	}
	return errors.Join(j.flush(), j.file.Sync(), j.file.Close())
}
