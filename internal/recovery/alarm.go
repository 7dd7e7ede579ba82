package recovery

import (
	"errors"
	"net/http"
	"time"

	"example.com/payonce/internal/httpserve"
)

// A Cause is one word for what was lost. Causes are stored, and label a metric, so keep their names.
type Cause string

// The causes of an alarm.
const (
	DatabaseRestored     Cause = "database_restored"
	KafkaLost            Cause = "kafka_lost"
	LedgerBehindProvider Cause = "ledger_behind_provider"
	OtherDatabase        Cause = "other_database"
	Recovering           Cause = "recovering" // `payonce recover` is at work, or was cut short
)

var causes = []Cause{DatabaseRestored, KafkaLost, LedgerBehindProvider, OtherDatabase, Recovering}

// An Alarm says that state was lost. It stays until `payonce recover` has finished.
type Alarm struct {
	Service string // whose store it is about
	Cause   Cause
	Detail  string // the evidence, for the log
	SinceMs int64  // for Recovering only: where the lost period begins

	// passing marks what a broker that has just started, or is cut off from the others, can show for a moment.
	passing bool
}

// Error names the cause and the command. It holds nothing that a client may not see.
func (a *Alarm) Error() string {
	what := "state was lost" // a newer release may have more causes
	switch a.Cause {
	case DatabaseRestored:
		what = "the " + a.Service + " database has gone back in time"
	case KafkaLost:
		what = "Kafka has lost records"
	case LedgerBehindProvider:
		what = "the provider has payments that the ledger lacks"
	case OtherDatabase:
		what = "the topics belong to another " + a.Service + " database"
	case Recovering:
		return "stopped until `payonce recover` has finished: run it again if it was cut short"
	}
	return "stopped because " + what + ": run `payonce recover`"
}

// Unwrap makes an alarm the answer of any route or ready check that returns it.
func (a *Alarm) Unwrap() error {
	return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: a.Error()}
}

// passingFor is how long a sign of loss that may pass has to last.
const passingFor = 5 * time.Second

// passingSign times such a sign over several checks.
type passingSign struct{ since time.Time }

// note takes the result of a check.
func (s *passingSign) note(err error) {
	if alarm, found := errors.AsType[*Alarm](err); !found || !alarm.passing {
		s.since = time.Time{}
	} else if s.since.IsZero() {
		s.since = time.Now()
	}
}

func (s *passingSign) lasted() bool { return !s.since.IsZero() && time.Since(s.since) >= passingFor }
