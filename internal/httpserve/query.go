package httpserve

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Parameter is one query parameter that a route takes.
type Parameter struct {
	Name string
	// Set stores the value, which is trimmed and never empty. Its error follows the parameter's name in the
	// answer, so it should read like "must be true or false".
	Set func(value string) error
}

// ParseQuery calls Set for each parameter in the request's query, or returns the 400 to answer with. A parameter
// with an empty value counts as absent.
//
// It refuses a parameter that is unknown or repeated. If a misspelt filter were ignored, everything would pass for a match.
func ParseQuery(r *http.Request, known ...Parameter) *Problem {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return &Problem{Status: http.StatusBadRequest, Detail: "the query is malformed: percent-encode its values"}
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if err := setParameter(known, name, query[name]); err != nil {
			return FieldProblem(http.StatusBadRequest, name, err)
		}
	}
	return nil
}

func setParameter(known []Parameter, name string, values []string) error {
	if len(values) > 1 {
		return errors.New("appears more than once")
	}
	value := strings.TrimSpace(values[0])
	if value == "" {
		return nil
	}
	var names []string
	for _, p := range known {
		if p.Name == name {
			return p.Set(value)
		}
		names = append(names, p.Name)
	}
	return errors.New("is not a known parameter; they are " + strings.Join(names, ", "))
}

// Limit is the parameter "limit", the size of a page. It takes a number from 1 to most.
func Limit(limit *int, most int) Parameter {
	return Parameter{Name: "limit", Set: func(value string) (err error) {
		if *limit, err = strconv.Atoi(value); err != nil || *limit < 1 || *limit > most {
			return fmt.Errorf("must be a whole number from 1 to %d", most)
		}
		return nil
	}}
}

// ParseWhen takes what an operator types for a moment: a time with its zone, a date (in UTC), or how long ago.
func ParseWhen(value string) (time.Time, error) {
	value = strings.ToLower(strings.TrimSpace(value))
	if days, err := strconv.ParseUint(strings.TrimSuffix(value, "d"), 10, 16); err == nil && strings.HasSuffix(value, "d") {
		return time.Now().AddDate(0, 0, -int(days)), nil
	}
	if ago, err := time.ParseDuration(value); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	if date, clock, found := strings.Cut(value, " "); found && len(date) == len(time.DateOnly) {
		value = date + "t" + clock
	}
	// A space is what the plus sign of an offset becomes when the client does not escape it.
	value = strings.ToUpper(strings.ReplaceAll(value, " ", "+"))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", time.DateOnly} {
		if t, err := time.Parse(layout, value); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("must be a time with its zone (2026-01-31T12:00:00Z), a date (2026-01-31) or how long ago (90m, 7d)")
}
