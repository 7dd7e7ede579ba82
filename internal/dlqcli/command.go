// Package dlqcli is `payonce dlq`, a client of the dead-letter routes.
//
// Results go to standard output, as tables or as JSON, and progress goes to standard error. Nothing that the server
// sends reaches the terminal as an escape sequence. It never acts on every letter unless told --all.
package dlqcli

import (
	"fmt"
	"net/url"
	"strconv"

	"example.com/payonce/internal/apiclient"
)

// Command is the kong command. Its subcommands need a context.Context among kong's bindings.
//
// Only the connection and --by can come from the environment: a stray variable must not widen a bulk action.
type Command struct {
	URL      string `name:"url" default:"http://127.0.0.1:8080" help:"Where the retry service, or the demo, listens."`
	AdminKey string `name:"admin-key" secret:"" placeholder:"KEY" help:"The server's --admin-key, if it has one."`
	JSON     bool   `name:"json" env:"-" help:"Print JSON instead of tables."`

	List    listCommand    `cmd:"" help:"List dead letters, newest first."`
	Summary summaryCommand `cmd:"" help:"Count dead letters by cause and age, with totals."`
	Show    showCommand    `cmd:"" help:"Show one dead letter with its content, history and actions."`
	Replay  replayCommand  `cmd:"" help:"Send dead letters round again, by id or by filter."`
	Discard discardCommand `cmd:"" help:"Cancel the payments of dead letters and close them, by id or by filter."`
	Resolve resolveCommand `cmd:"" help:"State what became of a payment that only a person can judge."`
	Jobs    jobsCommand    `cmd:"" help:"List bulk replays and discards."`
	Watch   watchCommand   `cmd:"" help:"Follow a job to its end."`
	Cancel  cancelCommand  `cmd:"" help:"End a running job."`

	api *apiclient.Client // made by the first call
}

// Exit statuses besides 0 and 1.
const (
	exitUsage       = 2
	exitConflict    = 3 // somebody else had acted already, or the letter needs a resolution
	exitIncomplete  = 4 // a job ended with letters left open
	exitInterrupted = 130
)

// exitError is a kong.ExitCoder.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

func (e exitError) ExitCode() int { return e.code }

func failWith(code int, format string, args ...any) error {
	return exitError{code, fmt.Sprintf(format, args...)}
}

// filterFlags double as the filter's part of a bulk request.
type filterFlags struct {
	Cause   string `name:"cause" env:"-" json:"cause,omitempty" help:"Only letters with this cause."`
	OrderID string `name:"order" env:"-" json:"order_id,omitempty" placeholder:"ID" help:"Only letters of this order."`
	Since   string `name:"since" env:"-" json:"since,omitempty" placeholder:"WHEN" help:"Only letters from this time on: 2026-01-31T12:00:00Z, 2026-01-31, 90m or 7d."`
	Until   string `name:"until" env:"-" json:"until,omitempty" placeholder:"WHEN" help:"Only letters from before this time."`
	InDoubt *bool  `name:"in-doubt" env:"-" json:"in_doubt,omitempty" negatable:"" help:"Only letters whose money may have moved, or only the others."`
	FromJob string `name:"from-job" env:"-" json:"from_job,omitempty" placeholder:"JOB" help:"Only letters that came back from this job's replays."`
}

func (f filterFlags) query(view viewFlags) url.Values {
	query := url.Values{"state": {view.state()}}
	for name, value := range map[string]string{"cause": f.Cause, "order_id": f.OrderID, "since": f.Since, "until": f.Until, "from_job": f.FromJob, "job": view.Job} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if f.InDoubt != nil {
		query.Set("in_doubt", strconv.FormatBool(*f.InDoubt))
	}
	return query
}
