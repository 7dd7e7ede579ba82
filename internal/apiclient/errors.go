package apiclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/text"
)

const (
	maxDetailBytes       = 2000
	maxQuotedDetailBytes = 200
	maxRetryAfter        = time.Minute
)

// ErrCutOff means that the server reported success, but its answer did not arrive whole.
var ErrCutOff = errors.New("its answer was cut off")

// A DecodeError is a successful answer that is not the JSON which the caller expected, or is over the size limit.
// Usually the URL is that of some other server.
type DecodeError struct{ Status int }

func (e *DecodeError) Error() string {
	return fmt.Sprintf("HTTP %d, but the answer is not the JSON that was expected", e.Status)
}

// A StatusError is an answer whose status is not 2xx.
type StatusError struct {
	Status int
	// Detail is the detail of the server's problem document, made safe to print. It is empty when the answer is
	// something else, such as a proxy's error page.
	Detail string
	// RetryAfter is the wait that the server asks for, up to a minute. It is 0 if the server asks for none.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Status, text.Clean(e.Detail, maxQuotedDetailBytes)))
}

func newStatusError(resp *http.Response, body []byte) *StatusError {
	var problem struct{ Detail string }
	_ = json.Unmarshal(body, &problem) // any other body leaves Detail empty
	return &StatusError{
		Status:     resp.StatusCode,
		Detail:     text.Clean(problem.Detail, maxDetailBytes),
		RetryAfter: parseRetryAfter(resp.Header.Get("Retry-After")),
	}
}

// parseRetryAfter reads either form of the header: a number of seconds, or a date.
func parseRetryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(at), 0), maxRetryAfter)
	}
	return 0
}
