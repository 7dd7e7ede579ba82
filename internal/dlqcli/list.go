package dlqcli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/text"
)

type letter struct {
	ID       string    `json:"id"`
	OrderID  string    `json:"order_id"`
	State    string    `json:"state"`
	Cause    string    `json:"cause"`
	Error    string    `json:"error"`
	Amount   int64     `json:"amount"`
	Currency string    `json:"currency"`
	InDoubt  bool      `json:"in_doubt"`
	Attempts int       `json:"attempts"`
	Replays  int       `json:"replays"`
	DeadAt   time.Time `json:"dead_at"`
	Payment  string    `json:"payment"`
	JoinedTo string    `json:"joined_to"`
	ReplayOf string    `json:"replay_of"`
	FromJob  string    `json:"from_job"`
}

// viewFlags are the filters that a job cannot take.
type viewFlags struct {
	State string `name:"state" env:"-" help:"open, replayed, discarded, settled or all. By default open, or all with --job."`
	Job   string `name:"job" env:"-" placeholder:"JOB" help:"Only letters that this job acted on."`
}

func (v viewFlags) state() string {
	if v.Job != "" {
		return cmp.Or(v.State, "all")
	}
	return cmp.Or(v.State, "open")
}

type listCommand struct {
	filterFlags
	viewFlags
	Limit int    `name:"limit" env:"-" default:"50" help:"Letters on the page, up to 1000."`
	After string `name:"after" env:"-" placeholder:"ID" help:"Go on from an earlier page."`
}

func (l *listCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	query := l.query(l.viewFlags)
	query.Set("limit", strconv.Itoa(l.Limit))
	query.Set("after", l.After)
	var page struct {
		Items []letter `json:"items"`
		Next  string   `json:"next"`
	}
	answer, err := c.get(ctx, "", query, &page)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(k.Stdout, answer)
	case len(page.Items) == 0:
		_, err := fmt.Fprintln(k.Stdout, "No dead letters match.")
		return err
	}

	t := newTable(k.Stdout)
	t.row("ID", "ORDER", "STATE", "CAUSE", "AMOUNT", "IN DOUBT", "DEAD SINCE", "ERROR")
	for _, item := range page.Items {
		t.row(item.ID, text.Clean(item.OrderID, 40), item.State, item.Cause, amountText(item.Amount, item.Currency),
			yesNo(item.InDoubt), item.DeadAt, text.Clean(item.Error, 60))
	}
	if err := t.Flush(); err != nil {
		return err
	}
	hintAtMore(k, page.Next)
	return nil
}

func hintAtMore(k *kong.Context, next string) {
	if next != "" {
		fmt.Fprintf(k.Stderr, "There are more: add --after %s\n", clean(next))
	}
}

type summaryCommand struct {
	filterFlags
	viewFlags
}

func (s *summaryCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	var summary struct {
		Count  int64   `json:"count"`
		Totals []total `json:"totals"`
		Groups []struct {
			Cause   string  `json:"cause"`
			Age     string  `json:"age"`
			InDoubt bool    `json:"in_doubt"`
			Count   int64   `json:"count"`
			Totals  []total `json:"totals"`
		} `json:"groups"`
	}
	answer, err := c.get(ctx, "summary", s.query(s.viewFlags), &summary)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(k.Stdout, answer)
	}

	t := newTable(k.Stdout)
	if len(summary.Groups) > 0 {
		t.row("CAUSE", "AGE", "IN DOUBT", "LETTERS", "TOTAL")
	}
	for _, g := range summary.Groups {
		for i := range g.Totals {
			g.Totals[i].InDoubtAmount = 0 // the row says so already
		}
		t.row(g.Cause, strings.ReplaceAll(g.Age, "_", " "), yesNo(g.InDoubt), g.Count, totalsText(g.Totals))
	}
	t.row(lettersText(summary.Count, summary.Totals))
	return t.Flush()
}
