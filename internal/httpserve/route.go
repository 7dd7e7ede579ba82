package httpserve

import (
	"errors"
	"net/http"
)

// A Route returns the value to answer with, or an error. It may set headers, but it writes nothing. So whatever it
// holds, such as a slot or a database connection, is free again before a slow client starts to read.
type Route func(w http.ResponseWriter, r *http.Request) (any, error)

// Accepted is a Route's answer for work that goes on after the request. Its status is 202.
type Accepted struct {
	Location string // the path at which to follow the work
	Body     any
}

// JSON makes a handler that sends a route's answer as JSON, with status 200 unless the answer is an [Accepted].
//
// An error that is or wraps a [*Problem] is sent as that problem. Any other error goes to problemFor, which chooses
// what the client is told and logs what it is not.
func JSON(route Route, problemFor func(*http.Request, error) *Problem) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, err := route(w, r)
		if err != nil {
			p, ok := errors.AsType[*Problem](err)
			if !ok {
				p = problemFor(r, err)
			}
			WriteProblem(w, *p)
			return
		}
		if accepted, ok := answer.(Accepted); ok {
			w.Header().Set("Location", accepted.Location)
			WriteJSON(w, http.StatusAccepted, accepted.Body)
			return
		}
		WriteJSON(w, http.StatusOK, answer)
	})
}
