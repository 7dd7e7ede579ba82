package dlqcli

import (
	"context"
	"fmt"

	"github.com/alecthomas/kong"
)

// resolveCommand doubles as the request.
type resolveCommand struct {
	ID          uint64 `arg:"" json:"-" help:"The letter's id."`
	Outcome     string `name:"outcome" env:"-" json:"outcome" required:"" placeholder:"OUTCOME" help:"paid, failed, or unrelated when the charge that was found is somebody else's."`
	ProviderRef string `name:"provider-ref" env:"-" json:"provider_ref,omitempty" placeholder:"ID" help:"The provider's id of the charge. Needed for paid."`
	actorFlags
}

func (r *resolveCommand) Run(ctx context.Context, c *Command, k *kong.Context) error {
	r.actorFlags = r.withDefaultName()
	var l letter
	answer, err := c.post(ctx, fmt.Sprint(r.ID, "/resolve"), r, &l)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(k.Stdout, answer)
	}
	report := fmt.Sprintf("Dead letter %s is %s: order %s is %s.", l.ID, l.State, l.OrderID, l.Payment)
	if l.State == "open" {
		report = fmt.Sprintf("Dead letter %s stays open, and can now be replayed or discarded.", l.ID)
	}
	_, err = fmt.Fprintln(k.Stdout, clean(report))
	return err
}
