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
