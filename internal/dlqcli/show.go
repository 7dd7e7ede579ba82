package dlqcli

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

const maxDumpBytes = 512

type detail struct {
	letter
	Content      json.RawMessage `json:"content"`
	ContentError string          `json:"content_error"`
	Record       struct {
		Key, Value []byte
		Headers    []struct{ Key, Value []byte }
	} `json:"record"`
	History []struct {
		At           time.Time
		Topic, Cause string
	} `json:"history"`
	Actions []struct {
		At                         time.Time
		Action, By, Result, Reason string
		JobID                      string `json:"job_id"`
		Outcome                    string
		ProviderRef                string `json:"provider_ref"`
	} `json:"actions"`
	Joined     []string `json:"joined"`
	CameBackAs string   `json:"came_back_as"`
	OnDiscard  string   `json:"on_discard"`
}

type showCommand struct {
	ID uint64 `arg:"" help:"The letter's id."`
}

func (s *showCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	var d detail
	answer, err := c.get(ctx, fmt.Sprint(s.ID), nil, &d)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(k.Stdout, answer)
	}

	t := newTable(k.Stdout)
	t.row("id", d.ID)
	t.row("order", d.OrderID)
	t.row("state", d.State)
	for _, row := range [][2]string{
		{"joined to", d.JoinedTo}, {"further records", strings.Join(d.Joined, " ")}, {"payment", d.Payment},
		{"replay of", d.ReplayOf}, {"from job", d.FromJob}, {"came back as", d.CameBackAs},
		{"a discard", strings.ReplaceAll(d.OnDiscard, "_", " ")},
	} {
		if row[1] != "" {
			t.row(row[0], row[1])
		}
	}
	t.row("cause", d.Cause)
	t.row("error", d.Error)
	t.row("amount", amountText(d.Amount, d.Currency))
	t.row("in doubt", yesNo(d.InDoubt))
	t.row("attempts", d.Attempts)
	t.row("replays", d.Replays)
	t.row("dead since", d.DeadAt)
	d.printContent(t)
	section(t, len(d.History), "FAILED AT", "TOPIC", "CAUSE")
	for _, f := range d.History {
		t.row(f.At, f.Topic, f.Cause)
	}
	section(t, len(d.Actions), "ACTED AT", "ACTION", "BY", "RESULT", "JOB", "REASON")
	for _, a := range d.Actions {
		t.row(a.At, strings.TrimSpace(a.Action+" "+a.Outcome+" "+a.ProviderRef), a.By, a.Result, a.JobID, a.Reason)
	}
	return t.Flush()
}

func section(t table, rows int, headings ...any) {
	if rows > 0 {
		t.row()
		t.row(headings...)
	}
}

// printContent falls back on the bytes when there is nothing decoded to show.
func (d detail) printContent(t table) {
	if string(d.Content) != "null" {
		t.row("content", string(d.Content))
		return
	}
	t.row("content", "cannot be decoded", d.ContentError)
	section(t, len(d.Record.Headers), "HEADER", "VALUE")
	for _, h := range d.Record.Headers {
		t.row(string(h.Key), string(h.Value))
	}
	dump(t, "key", d.Record.Key)
	dump(t, "value", d.Record.Value)
}

func dump(w io.Writer, name string, data []byte) {
	if data == nil {
		fmt.Fprintf(w, "\n%s: null\n", name)
		return
	}
	fmt.Fprintf(w, "\n%s: %d bytes\n%s", name, len(data), hex.Dump(data[:min(len(data), maxDumpBytes)]))
	if len(data) > maxDumpBytes {
		fmt.Fprintln(w, "(--json gives them all)")
	}
}
