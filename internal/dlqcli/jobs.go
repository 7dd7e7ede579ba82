package dlqcli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/backoff"
)

const (
	pollEvery = 500 * time.Millisecond
	// outagePatience is how long a job is still followed while its server is away. The job itself resumes at any time.
	outagePatience = 2 * time.Minute
)

type job struct {
	ID          string    `json:"id"`
	Action      string    `json:"action"`
	State       string    `json:"state"`
	Note        string    `json:"note"`
	By          string    `json:"by"`
	Reason      string    `json:"reason"`
	Rate        int64     `json:"rate"`
	Total       int64     `json:"total"`
	Totals      []total   `json:"totals"`
	TooOld      int64     `json:"too_old"`
	NotShown    int64     `json:"not_shown"`
	Repeated    bool      `json:"repeated"`
	Done        int64     `json:"done"`
	Skipped     int64     `json:"skipped"`
	Failed      int64     `json:"failed"`
	Paid        int64     `json:"paid"`
	CameBack    int64     `json:"came_back"`
	Waiting     int64     `json:"waiting"`
	Declined    int64     `json:"declined"`
	HandedOver  int64     `json:"handed_over"`
	Undecodable int64     `json:"undecodable"`
	NoOrder     int64     `json:"no_order"`
	StartedAt   time.Time `json:"started_at"`
}

func (j job) plan() string {
	s := fmt.Sprintf("%s %s at up to %d a second.", j.Action, lettersText(j.Total, j.Totals), j.Rate)
	if j.TooOld > 0 {
		s += fmt.Sprintf(" Left out as too old: %d (see --allow-old).", j.TooOld)
	}
	if j.Undecodable > 0 {
		s += fmt.Sprintf(" Left out because they are undecodable or would come straight back: %d (--cause takes them).", j.Undecodable)
	}
	if j.NoOrder > 0 {
		s += fmt.Sprintf(" %d of them may stand for no order.", j.NoOrder)
	}
	if j.NotShown > 0 {
		s += fmt.Sprintf(" Left out because they came after the dry run: %d (a new --dry-run includes them).", j.NotShown)
	}
	return clean(s)
}

func (j job) progress() string {
	s := fmt.Sprintf("%d of %d %sed", j.Done, j.Total, j.Action)
	paid := "paid"
	if j.Action == "discard" {
		paid = "turned out paid"
	}
	for _, extra := range []struct {
		count int64
		what  string
	}{
		{j.Waiting, "waiting"}, {j.Paid, paid}, {j.Declined, "declined"}, {j.HandedOver, "with the customer, the bank or a capture"},
		{j.CameBack, "came back"}, {j.Skipped, "taken by others"}, {j.Failed, "failed"},
	} {
		if extra.count > 0 {
			s += fmt.Sprintf(", %d %s", extra.count, extra.what)
		}
	}
	return clean(s)
}

func (j job) print(c *Command, k *kong.Context, answer []byte) error {
	if c.JSON {
		return printJSON(k.Stdout, answer)
	}
	_, err := fmt.Fprintf(k.Stdout, "Job %s is %s: %s.\n", clean(j.ID), clean(j.State), j.progress())
	return err
}

func startJob(ctx context.Context, c *Command, k *kong.Context, action string, request actRequest) error {
	var j job
	answer, err := c.post(ctx, action, request, &j)
	if errors.Is(err, errUnavailable) && !request.DryRun {
		return fmt.Errorf("%w; if the job has started, the same command finds it and starts no other", err)
	}
	if err != nil {
		return err
	}
	if j.Repeated {
		fmt.Fprintf(k.Stderr, "The same request has started job %s already, so no other is started.\n", clean(j.ID))
	}
	if !request.DryRun {
		// Until it hears this, the server takes the same command for a resend. If this is lost, the next run says so.
		_, _ = c.post(ctx, "jobs/"+clean(j.ID)+"/acknowledge", struct{}{}, &job{})
	}
	switch {
	case c.JSON && (request.DryRun || request.Detach):
		return printJSON(k.Stdout, answer)
	case request.DryRun:
		_, err := fmt.Fprintln(k.Stdout, "Would", j.plan())
		return err
	case request.Detach:
		_, err := fmt.Fprintf(k.Stdout, "Job %s will %s Follow it with `payonce dlq watch %[1]s`.\n", clean(j.ID), j.plan())
		return err
	}
	fmt.Fprintf(k.Stderr, "Job %s will %s\n", clean(j.ID), j.plan())
	return follow(ctx, c, k, j, answer)
}

// follow shows a job's progress until it ends, and turns its end into the exit status.
func follow(ctx context.Context, c *Command, k *kong.Context, j job, answer []byte) error {
	id := clean(j.ID)
	meter := newMeter(k.Stderr, j.Total)
	for heard, pause := time.Now(), pollEvery/8; j.State == "running"; pause = min(2*pause, pollEvery) {
		meter.show(j)
		if backoff.Sleep(ctx, pause) != nil {
			meter.clear()
			return failWith(exitInterrupted, "job %s goes on: use `payonce dlq watch %[1]s` or `payonce dlq cancel %[1]s`", id)
		}
		latest, err := c.get(ctx, "jobs/"+id, nil, &j)
		switch {
		case err == nil:
			answer, heard = latest, time.Now()
		case !errors.Is(err, errUnavailable) || time.Since(heard) > outagePatience:
			meter.clear()
			return fmt.Errorf("lost sight of job %s, which `payonce dlq watch %[1]s` finds again: %w", id, err)
		}
	}
	meter.clear()

	switch err := j.print(c, k, answer); {
	case err != nil:
		return err
	case j.State != "done":
		return failWith(exitIncomplete, "job %s did not finish: %s", id, clean(j.Note))
	case j.CameBack > 0:
		return failWith(exitIncomplete, "job %s has had %s come back: see `payonce dlq list --from-job %[1]s`", id, lettersText(j.CameBack, nil))
	case j.Failed > 0:
		return failWith(exitIncomplete, "job %s left %s open, whose payments could not be ended: run it again, or see `payonce dlq list --in-doubt`", id, lettersText(j.Failed, nil))
	}
	return nil
}

type jobsCommand struct {
	Limit int    `name:"limit" env:"-" default:"50" help:"Jobs on the page, up to 1000."`
	After string `name:"after" env:"-" placeholder:"ID" help:"Go on from an earlier page."`
}

func (l *jobsCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	var jobs struct {
		Items []job
		Next  string
	}
	answer, err := c.get(ctx, "jobs", url.Values{"limit": {strconv.Itoa(l.Limit)}, "after": {l.After}}, &jobs)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(k.Stdout, answer)
	}
	t := newTable(k.Stdout)
	t.row("JOB", "STATE", "PROGRESS", "STARTED", "BY", "REASON", "NOTE")
	for _, j := range jobs.Items {
		t.row(j.ID, j.State, j.progress(), j.StartedAt, j.By, j.Reason, j.Note)
	}
	defer hintAtMore(k, jobs.Next)
	return t.Flush()
}

type watchCommand struct {
	Job *uint64 `arg:"" optional:"" help:"The job's id. By default the latest that is running, or else the latest."`
}

func (w *watchCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	var id string
	if w.Job != nil {
		id = fmt.Sprint(*w.Job)
	} else {
		var jobs struct{ Items []job }
		if _, err := c.get(ctx, "jobs", nil, &jobs); err != nil {
			return err
		}
		if len(jobs.Items) == 0 {
			return errors.New("there has been no job yet")
		}
		id = jobs.Items[0].ID
	}
	var j job
	answer, err := c.get(ctx, "jobs/"+id, nil, &j)
	if err != nil {
		return err
	}
	return follow(ctx, c, k, j, answer)
}

type cancelCommand struct {
	Job uint64 `arg:"" help:"The job's id."`
	actorFlags
}

func (cc *cancelCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	var j job
	answer, err := c.post(ctx, fmt.Sprintf("jobs/%d/cancel", cc.Job), cc.withDefaultName(), &j)
	if err != nil {
		return err
	}
	return j.print(c, k, answer)
}
