package gateway

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/text"
)

// The proxy's error codes. The first three digits are the HTTP status.
const (
	codeMalformed     = 400
	codeForbidden     = 40301
	codeNoRoute       = 404
	codeNoTopic       = 40401
	codeNoPartition   = 40402
	codeNoInstance    = 40403
	codeWrongFormat   = 40601
	codeInstanceTaken = 40902
	codeIllegalState  = 40903
	codeTooLarge      = 413
	codeMediaType     = 415
	codeInvalid       = 422
	codeNoValueSchema = 42202
	codeConversion    = 42203
	codeBadSettings   = 42204
	codeBadSchema     = 42205
	codeTooMany       = 429
	codeKafka         = 50002
	codeRetriable     = 50003
	codeUnavailable   = 503
)

const maxMessageBytes = 1000

// What a failed produce request did.
const (
	outcomeNotWritten = "not_written"
	outcomeUnknown    = "unknown"
)

// refusal is the proxy's error body. The fields after Message are our own.
type refusal struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`

	Outcome  string    `json:"outcome,omitempty"`  // of a produce request
	Record   *int      `json:"record,omitzero"`    // the index of the record at fault
	Position *position `json:"position,omitempty"` // of the record that a fetch cannot get past
}

var errStopping = refuse(codeUnavailable, "the gateway is stopping: try again")

func refuse(code int, format string, args ...any) *refusal {
	return &refusal{Code: code, Message: text.Clean(fmt.Sprintf(format, args...), maxMessageBytes)}
}

func (r *refusal) Error() string { return r.Message }

func (r *refusal) status() int {
	if r.Code > 999 {
		return r.Code / 100
	}
	return r.Code
}

// classify returns a refusal that the caller may change. Any other error comes from Kafka or the
// registry, and counts as temporary unless Kafka says that it is not.
func classify(err error) *refusal {
	if known, ok := errors.AsType[*refusal](err); ok {
		return new(*known)
	}
	rebalancing := errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
	if answer, ok := errors.AsType[*kerr.Error](err); ok && !answer.Retriable && !rebalancing {
		return refuse(codeKafka, "%v", err)
	}
	return refuse(codeRetriable, "%v", err)
}

// inRecord blames one record of a produce request.
func inRecord(index int, err error) error {
	r := classify(err)
	r.Message, r.Record = fmt.Sprintf("records[%d]: %s", index, r.Message), &index
	return r
}
