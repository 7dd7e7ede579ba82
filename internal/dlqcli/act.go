package dlqcli

import (
	"context"
	"fmt"
	"os/user"

	"github.com/alecthomas/kong"
)

type actorFlags struct {
	By     string `name:"by" json:"by" placeholder:"NAME" help:"Who is acting, for the record. Your user name by default."`
	Reason string `name:"reason" env:"-" json:"reason" placeholder:"TEXT" help:"Why, for the record."`
}

func (s actorFlags) withDefaultName() actorFlags {
	if me, err := user.Current(); s.By == "" && err == nil {
		s.By = me.Username
	}
	return s
}

// bulkFlags double as the rest of a bulk request.
type bulkFlags struct {
	filterFlags
	All    bool `name:"all" env:"-" json:"all,omitempty" help:"Every open letter. Needed when there is no id and no filter."`
	Limit  *int `name:"limit" env:"-" json:"limit,omitempty" placeholder:"N" help:"Take only the oldest N."`
	Rate   *int `name:"rate" env:"-" json:"rate,omitempty" placeholder:"N" help:"Most letters a second; by default 1000 for a replay and 50 for a discard."`
	DryRun bool `name:"dry-run" env:"-" json:"dry_run,omitempty" help:"Say what would be done, and do nothing. The next job with this filter takes no letter that came later."`
	Detach bool `name:"detach" env:"-" json:"-" help:"Start the job and return at once."`
}

type actFlags struct {
	IDs []uint64 `arg:"" optional:"" name:"id" help:"Letters to act on. Without any, a job acts on those that match the filter."`
	bulkFlags
	actorFlags
}

type replayCommand struct {
	actFlags
	AllowOld bool `name:"allow-old" env:"-" help:"Replay even orders older than the server's --max-replay-age."`
}

func (r *replayCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	return r.act(ctx, c, k, "replay", r.AllowOld)
}

type discardCommand struct{ actFlags }

func (d *discardCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	return d.act(ctx, c, k, "discard", false)
}

type actRequest struct {
	bulkFlags
	actorFlags
	AllowOld bool `json:"allow_old,omitempty"`
}

func (a actFlags) act(ctx context.Context, c *Command, k *kong.Context, action string, allowOld bool) error {
	request := actRequest{a.bulkFlags, a.withDefaultName(), allowOld}
	switch {
	case len(a.IDs) > 0 && a.bulkFlags != bulkFlags{}:
		return failWith(exitUsage, "give ids or a filter, not both; --all, --limit, --rate, --dry-run and --detach go with a filter")
	case len(a.IDs) > 0:
		return actOnEach(ctx, c, k, action, a.IDs, request)
	case a.filterFlags == filterFlags{} && !a.All:
		return failWith(exitUsage, "say which letters to %s: ids, a filter such as --cause or --since, or --all", action)
	case a.Limit != nil && *a.Limit < 1, a.Rate != nil && *a.Rate < 1: // a server of the last release takes 0 for "not given"
		return failWith(exitUsage, "--limit and --rate must be at least 1; leave --limit out to take every letter that matches")
	default:
		return startJob(ctx, c, k, action, request)
	}
}

// actOnEach goes on after a letter that is refused, and ends with the last such error.
func actOnEach(ctx context.Context, c *Command, k *kong.Context, action string, ids []uint64, request actRequest) error {
	var refused error
	for _, id := range ids {
		var l letter
		answer, err := c.post(ctx, fmt.Sprint(id, "/", action), request, &l)
		switch {
		case err != nil:
			if refused != nil {
				k.Errorf("%v", refused)
			}
			refused = err
		case c.JSON:
			if err := printJSON(k.Stdout, answer); err != nil {
				return err
			}
		default:
			fmt.Fprintln(k.Stdout, clean(l.outcome()))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return refused
}

func (l letter) outcome() string {
	switch l.Payment {
	case "paid":
		return fmt.Sprintf("Dead letter %s is settled, not discarded: order %s turned out to be paid.", l.ID, l.OrderID)
	case "failed":
		return fmt.Sprintf("Dead letter %s is discarded: order %s has failed and will not be charged.", l.ID, l.OrderID)
	case "untouched":
		return fmt.Sprintf("Dead letter %s is discarded. No payment was touched.", l.ID)
	default:
		return fmt.Sprintf("Dead letter %s is %s.", l.ID, l.State)
	}
}
