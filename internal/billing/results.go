package billing

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"example.com/payonce/internal/text"
)

// resultsHeader starts with a byte order mark, without which Excel does not read UTF-8.
const resultsHeader = "\ufeffline,reference,order_id,status,failure_code,advice_code,provider_ref,try_again,amount,currency,note\r\n"

// resultsPath is "" for a dry run that names no file. It refuses to replace anything but earlier results.
func resultsPath(cfg Config) (string, error) {
	if cfg.Results == "" && cfg.DryRun {
		return "", nil
	}
	input, err := os.Stat(cfg.File)
	if err != nil {
		return "", err
	}
	if cfg.Results == "" && !input.Mode().IsRegular() {
		return "", errors.New("--file is not a regular file, so --results must say where the results go")
	}
	path := cmp.Or(cfg.Results, cfg.File+".results.csv")
	if err := text.CheckExpanded(path); err != nil {
		return "", fmt.Errorf("--results: %w", err)
	}
	existing, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return path, nil
	case err != nil:
		return "", err
	case cfg.DryRun && existing.Size() > 0:
		return "", fmt.Errorf("%s exists, and a dry run replaces no file: give --results another path", path)
	case os.SameFile(input, existing) || !existing.Mode().IsRegular() || existing.Size() > 0 && !holdsResults(path):
		return "", fmt.Errorf("%s is not a results file as a run left it, and is not replaced: give --results another path", path)
	}
	return path, nil
}

func holdsResults(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(resultsHeader))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == resultsHeader
}

// writeResults replaces the file in one step, so that it always has every row.
func writeResults(path string, rows []*row, running bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".results-*")
	if err == nil {
		defer os.Remove(file.Name())
		if err = cmp.Or(encodeResults(file, rows, running), file.Sync(), file.Close()); err == nil {
			err = os.Rename(file.Name(), path)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the results to %s (see --results): %w", path, err)
	}
	return nil
}

func encodeResults(out io.Writer, rows []*row, running bool) error {
	if _, err := io.WriteString(out, resultsHeader); err != nil {
		return err
	}
	w := csv.NewWriter(out)
	w.UseCRLF = true
	for _, row := range rows {
		r := row.result
		if running && r.tryAgain {
			r = result{status: unknown, note: "the run is under way, or was killed: run again to find out"}
		}
		again := "no"
		if r.tryAgain {
			again = "yes"
		} else if r.status == pending || r.status == unknown {
			again = "" // that depends on how it ends
		}
		_ = w.Write([]string{ // Error reports a failure
			strconv.Itoa(row.line), asText(row.Reference), asText(r.orderID), r.status, asText(r.failureCode), asText(r.adviceCode),
			asText(r.providerRef), again, strconv.FormatInt(row.Amount, 10), row.Currency, asText(r.note),
		})
	}
	w.Flush()
	return w.Error()
}

var (
	// notText matches what a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
	notText = regexp.MustCompile(`(?i)^[-=+@'＝＋－＠]|^[\d\s.,:/%$()+-]+(e[+-]?\d+)?$|^(true|false)$|` +
		`^[\d /-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\d /-]*\d$`)
	// shortNumber is shown as it is written, even as a number.
	shortNumber = regexp.MustCompile(`^[1-9]\d{0,10}$`)
	// laterFormula would start a cell where the spreadsheet splits at semicolons.
	laterFormula = regexp.MustCompile(`;([\s"]*[-=+@])`)
)

// asText puts an apostrophe before a value that a spreadsheet would not show as it is.
func asText(value string) string {
	value = laterFormula.ReplaceAllString(text.Clean(value, 2000), ";'$1")
	if notText.MatchString(value) && !shortNumber.MatchString(value) {
		return "'" + value
	}
	return value
}
