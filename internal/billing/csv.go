package billing

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// unnamed stands for a column with an empty heading, which is fine as long as it holds nothing.
const unnamed = "(unnamed)"

// sepLine is Excel's way to name a file's separator.
var sepLine = regexp.MustCompile(`(?i)^"?sep=([,;\t|])`)

var restOfNumber = regexp.MustCompile(`^\s*\d[\d.,]*\s*$`)

// separator is the one that the start of the file declares, or else the first that it uses.
func separator(head string) (comma rune, declared bool) {
	if match := sepLine.FindStringSubmatch(head); match != nil {
		return rune(match[1][0]), true
	}
	if at := strings.IndexAny(head, ",;\t|"); at >= 0 {
		return rune(head[at]), false
	}
	return ',', false
}

func readCSV(in io.Reader, head string, ignored []string, visit visitor) error {
	// encoding/csv has no limit of its own, and a record of commas takes forty times its size in memory.
	budget := &io.LimitedReader{R: in}
	reader := csv.NewReader(budget)
	comma, skip := separator(head)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = comma, -1, comma != '\t'

	var columns []string
	for line := 0; ; skip = false {
		budget.N = maxRowBytes
		record, err := reader.Read()
		malformed, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case budget.N == 0:
			return fmt.Errorf("after line %d: %w", line, errRowTooLong)
		case errors.Is(err, io.EOF):
			return nil
		case isMalformed:
			line, err = malformed.StartLine, fmt.Errorf("%w: put a value that holds a quote in quotes, and double the quote", malformed.Err)
		case err != nil:
			return err
		default:
			line, _ = reader.FieldPos(0)
			if all := strings.Join(record, " "); skip || strings.TrimSpace(all) == "" {
				continue
			} else if !utf8.ValidString(all) {
				err = errNotUTF8
			}
		}

		if columns == nil {
			if err == nil {
				columns, err = readHeader(record, ignored)
			}
			if err != nil {
				return fmt.Errorf("line %d, the header: %w", line, err)
			}
			continue
		}
		var values cells
		if err == nil {
			values, err = readRecord(record, columns, comma)
		}
		if err := visit(line, values, err); err != nil {
			return err
		}
	}
}

func readHeader(record, ignored []string) ([]string, error) {
	if !slices.ContainsFunc(record, func(heading string) bool {
		return slices.ContainsFunc(knownColumns, sameName(strings.TrimSpace(heading)))
	}) {
		return nil, errors.New("it has none of the columns, such as reference and amount: the file must begin with their names, and no title")
	}
	columns, seen := make([]string, len(record)), map[string]bool{}
	for i, heading := range record {
		if strings.TrimSpace(heading) == "" {
			columns[i] = unnamed
			continue
		}
		name, err := columnName(heading, ignored)
		if err != nil {
			return nil, err
		}
		if name != "" && seen[name] {
			return nil, fmt.Errorf("the column %.60q appears twice", name)
		}
		columns[i], seen[name] = name, true
	}
	seen["amount"] = seen["amount"] || seen["amount_major"]
	for _, name := range []string{"reference", "customer_id", "amount", "currency", "payment_method"} {
		if !seen[name] {
			return nil, fmt.Errorf("the column %s is missing", name)
		}
	}
	return columns, nil
}

// readRecord lets a record differ from the header only by empty cells under no heading.
func readRecord(record, columns []string, comma rune) (cells, error) {
	if len(record) < len(columns) && slices.ContainsFunc(columns[len(record):], func(name string) bool { return name != unnamed }) {
		return nil, fmt.Errorf("has %d values, but the header has %d: the row may be cut short", len(record), len(columns))
	}
	values := cells{}
	for i, value := range record {
		// Two stray quotes, such as ditto marks, make one value of all the rows between them.
		if strings.Contains(value, "\n") && strings.Count(value, string(comma)) >= len(columns)-1 {
			return nil, fmt.Errorf("has a value in column %d that seems to hold whole rows: look for a stray quote", i+1)
		}
		value = strings.TrimSpace(value)
		if i >= len(columns) || columns[i] == unnamed {
			if value != "" {
				return nil, fmt.Errorf("has %.40q in column %d, which has no heading: a value that holds the separator needs quotes", value, i+1)
			}
			continue
		}
		values[columns[i]] = value
		// An unquoted 1,999 would be read as 1, and push an empty last cell past the header.
		if len(record) > len(columns) && strings.HasPrefix(columns[i], "amount") && restOfNumber.MatchString(record[i+1]) {
			return nil, fmt.Errorf("has more values than the header, and its amount may be split in two: %.20q and %.20q", value, record[i+1])
		}
	}
	return values, nil
}
