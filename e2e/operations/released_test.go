package operations

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/iskorotkov/avro/v2" //nolint:depguard // it stands for an outside program, which has none of our code
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

func TestAPlainChargeCostsTwoCallsAndNoEvent(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := rig.NewOrder(check.Healthy)
	p.Provider.HoldWebhooks(o)
	p.RequirePaidOnce(p.Submit(o))
	for _, w := range p.AwaitWebhooks(o, 1, "payment_intent.succeeded") {
		p.Provider.Deliver(w)
	}
	behind := authorized(p) // it goes through the sweep behind any work that the webhooks have caused
	p.Capture(behind, 0)
	p.RequirePaidOnce(behind)

	for op, calls := range map[rig.Op]int{rig.Create: 1, rig.Confirm: 1, rig.Retrieve: 0, rig.Capture: 0, rig.ListRefunds: 0, rig.ListDisputes: 0} {
		require.Len(t, p.Provider.Calls(op, o), calls, op)
	}
	require.Empty(t, p.EventsOf(o))
}

// Such a program knows three statuses, and reads one result for each order with the first schema.
func TestAProgramForTheFirstReleaseSeesNoChange(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	captured, released := authorized(p), authorized(p)
	authenticated := p.PlaceWith(check.Authentication, rig.CustomerPresent)
	scheduled := p.PlaceWith(check.Healthy, rig.Terms{"not_before": time.Now().AddDate(0, 1, 0).Format(time.RFC3339)})
	debit, refunded, disputed := p.PlaceWith("pm_mock_debit", rig.Debit), paid(p, check.Healthy), paid(p, "pm_card_createDispute")
	page := p.NextAction(authenticated)
	p.AwaitPhase(scheduled, "scheduled")
	for _, o := range []*rig.Order{captured, released, authenticated, scheduled} {
		require.Equal(t, "pending", p.Status(o))
	}

	p.Capture(captured, 700)
	p.Cancel(released)
	p.Cancel(scheduled)
	p.Authenticate(page, "pass")
	p.Refund(refunded, "key", 0)
	requireRefunded(t, p, refunded, refunded.Amount)
	p.Dashboard("/v1/disputes/"+p.DisputeOf(disputed)+"/close", "")
	p.AwaitState(disputed, "to lose its dispute", func(s rig.OrderState) bool { return s.DisputeStatus == "lost" })
	ends := map[*rig.Order]string{
		captured: "paid", authenticated: "paid", debit: "paid", refunded: "paid", disputed: "paid", released: "failed", scheduled: "failed",
	}
	for o, status := range ends {
		require.Equal(t, status, awaitEnd(p, o).Status)
	}
	p.FlushResults()

	results := readWithFirstSchema(t, p)
	for o, status := range ends {
		require.Equal(t, []firstResult{{o.ID, strings.ToUpper(status), o.Amount, o.Currency}}, results[o.ID])
	}
	for id, all := range results { // those of the other tests too
		require.Len(t, all, 1, "results of %s", id)
	}
}

type firstResult struct {
	OrderID  string `avro:"order_id"`
	Status   string `avro:"status"`
	Amount   int64  `avro:"amount"`
	Currency string `avro:"currency"`
}

// readWithFirstSchema reads payments by Avro's own rules for an old reader, with none of the product's code.
func readWithFirstSchema(t *testing.T, p *rig.Pipeline) map[string][]firstResult {
	parse := func(text string) avro.Schema {
		schema, err := avro.ParseWithCache(text, "", &avro.SchemaCache{})
		require.NoError(t, err)
		return schema
	}
	first, err := os.ReadFile("../../schemas/released/payment_completed.v1.avsc")
	require.NoError(t, err)
	results := map[string][]firstResult{}
	for _, record := range p.Read(rig.Payments) {
		written := rig.Get[struct{ Schema string }](t, fmt.Sprint(p.Registry, "/schemas/ids/", binary.BigEndian.Uint32(record.Value[1:])))
		resolved, err := avro.NewSchemaCompatibility().Resolve(parse(string(first)), parse(written.Schema))
		require.NoError(t, err)
		var result firstResult
		require.NoError(t, avro.Unmarshal(resolved, record.Value[5:], &result))
		results[string(record.Key)] = append(results[string(record.Key)], result)
	}
	return results
}
