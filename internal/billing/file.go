package billing

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"example.com/payonce/internal/text"
)

// Rows are read once and kept in memory, so that what was checked is what is sent even if the file changes.
const (
	maxRows      = 200_000
	maxFileBytes = 64 << 20
	maxKeptBytes = 32 << 20 // of all values, with the metadata keys that each row repeats
	maxRowBytes  = 128 << 10
)

var (
	errFileTooLarge = fmt.Errorf("the file is over %d MiB: split it", maxFileBytes>>20)
	errTooManyRows  = fmt.Errorf("the file has over %d rows, or over %d MiB of values: split it", maxRows, maxKeptBytes>>20)
	errRowTooLong   = fmt.Errorf("the row is over %d KiB: a closing quote may be missing", maxRowBytes>>10)
)

// A visitor takes each row of a file, or the reason why it cannot be read. Its error ends the reading.
type visitor func(line int, values cells, fault error) error

func readFile(cfg Config, out io.Writer) ([]*row, error) {
	file, err := os.Open(cfg.File)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > maxFileBytes {
		return nil, errFileTooLarge
	}
	return readRows(file, cfg, out)
}

// readRows returns rows only if all of them are right. It names each wrong one on out.
func readRows(source io.Reader, cfg Config, out io.Writer) (rows []*row, err error) {
	var wrong, kept int
	lineOf := map[string]int{} // by reference
	visit := func(line int, values cells, fault error) error {
		r := &row{}
		if fault == nil {
			r, fault = values.row(cfg.Amounts)
		}
		if first, seen := lineOf[r.Reference]; seen {
			fault = fmt.Errorf("reference %q is also on line %d: each row needs its own", r.Reference, first)
		} else if r.Reference != "" {
			lineOf[r.Reference] = line
		}
		if r.line = line; fault == nil {
			rows = append(rows, r)
		} else {
			wrong++
			fmt.Fprintf(out, "line %d: %s\n", line, text.Clean(fault.Error(), 1000))
		}
		kept += len(r.Reference) + len(r.CustomerID) + len(r.PaymentMethod) + len(r.ProviderCustomer) + len(r.Metadata)
		if len(rows)+wrong > maxRows || kept > maxKeptBytes {
			return errTooManyRows
		}
		return nil
	}

	limited := &io.LimitedReader{R: source, N: maxFileBytes + 1} // a pipe has no size to look at first
	in := bufio.NewReader(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	head, _ := in.Peek(in.Size()) // an error comes again with the next read
	switch start := bytes.TrimSpace(head); {
	case bytes.IndexByte(head, 0) >= 0:
		err = errors.New(`the file holds NUL bytes, as a workbook does, or UTF-16 with no byte order mark: save it as "CSV UTF-8"`)
	case bytes.Contains(start, []byte("\r")) && !bytes.Contains(head, []byte("\n")):
		err = errors.New(`lines end in a bare CR, as in "CSV (Macintosh)": save the file as "CSV UTF-8"`)
	case bytes.HasPrefix(start, []byte("[")):
		err = errors.New("the file is a JSON array: write one object on each line, as jq -c '.[]' does")
	case bytes.HasPrefix(start, []byte("{")):
		err = readJSONLines(in, cfg.IgnoreColumns, visit)
	default:
		err = readCSV(in, string(head), cfg.IgnoreColumns, visit)
	}
	switch {
	case limited.N == 0:
		return nil, errFileTooLarge
	case err != nil:
		return nil, err
	case wrong > 0:
		return nil, fmt.Errorf("wrong rows: %d of %d", wrong, wrong+len(rows))
	case len(rows) == 0:
		return nil, errors.New("the file has no rows")
	}
	return rows, nil
}
