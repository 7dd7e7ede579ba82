package billing

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func readJSONLines(in io.Reader, ignored []string, visit visitor) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxRowBytes)
	line := 1
	for ; lines.Scan(); line++ {
		if object := bytes.TrimSpace(lines.Bytes()); len(object) > 0 {
			values, fault := readObject(object, ignored)
			if err := visit(line, values, fault); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: %w", line, errRowTooLong)
	}
	return lines.Err()
}

// readObject does not use encoding/json, which would take the last of two amounts without a word.
func readObject(object []byte, ignored []string) (cells, error) {
	if !utf8.Valid(object) {
		return nil, errNotUTF8
	}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(object, &fields); err != nil {
		return nil, fmt.Errorf("is not one JSON object on one line (%w)", err)
	}
	values := cells{}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if err := values.setJSON(field, fields[field], ignored); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (c cells) setJSON(field string, raw jsontext.Value, ignored []string) error {
	if sameName(field)("metadata") && !slices.ContainsFunc(ignored, sameName(field)) {
		var pairs map[string]jsontext.Value
		if json.Unmarshal(raw, &pairs) != nil {
			return errors.New("metadata must be an object of strings")
		}
		for _, key := range slices.Sorted(maps.Keys(pairs)) {
			if err := c.setJSON(metadataPrefix+key, pairs[key], ignored); err != nil {
				return err
			}
		}
		return nil
	}

	name, err := columnName(field, ignored)
	if err != nil || name == "" {
		return err
	}
	if _, twice := c[name]; twice {
		return fmt.Errorf("%.60q appears twice", name)
	}
	var value string
	if raw.Kind() == '0' && strings.HasPrefix(name, "amount") {
		value = string(raw) // as it is written, so that no float rounds it
	} else if json.Unmarshal(raw, &value) != nil {
		return fmt.Errorf("%.60q must be a string, in double quotes", name)
	}
	c[name] = value
	return nil
}
