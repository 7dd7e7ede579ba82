package rig

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// RequirePaidOnce waits for the orders to end. Each must be paid, with one charge and one result.
func (p *Pipeline) RequirePaidOnce(orders ...*Order) {
	p.t.Helper()
	p.requireEnded("paid", 1, orders)
}

// RequireFailedUncharged waits for the orders to end. Each must have failed, with no charge and one result.
func (p *Pipeline) RequireFailedUncharged(orders ...*Order) {
	p.t.Helper()
	p.requireEnded("failed", 0, orders)
}

func (p *Pipeline) requireEnded(status string, charges int, orders []*Order) {
	p.t.Helper()
	require.NotEmpty(p.t, orders)
	p.AwaitResults(orders...)
	results, charged := p.Results(), p.Charges()
	for _, o := range orders {
		require.Len(p.t, results[o.ID], 1, "results of %+v", o)
		result := results[o.ID][0]
		require.Equal(p.t, check.Result{OrderID: o.ID, Status: status, Amount: o.Amount, Currency: o.Currency}, result)
		require.Len(p.t, charged[o.ID], charges, "charges of %+v", o)
		if charges > 0 && o.Currency == "USD" { // others may have another unit at the provider
			require.Equal(p.t, o.Amount, charged[o.ID][0].Amount, "the amount charged for %+v", o)
		}
		if !o.foreign {
			testenv.Eventually(p.t, "the API to show the result of "+o.ID, func() bool { return p.Status(o) != "pending" })
			require.Equal(p.t, status, p.Status(o), "status of %+v", o)
		}
	}
}

// AwaitResults waits until each order has a result on payments.
func (p *Pipeline) AwaitResults(orders ...*Order) {
	p.t.Helper()
	testenv.Eventually(p.t, "a result for every order", func() bool {
		seen := byKey(p.Seen(Payments))
		return !slices.ContainsFunc(orders, func(o *Order) bool { return len(seen[o.ID]) == 0 })
	})
}

// Results is the content of payments, by order id.
func (p *Pipeline) Results() map[string][]check.Result {
	p.t.Helper()
	results := map[string][]check.Result{}
	for _, r := range decodeAll[schemas.PaymentCompleted](p, Payments, p.Read(Payments)) {
		results[r.OrderID] = append(results[r.OrderID], check.Result{
			OrderID: r.OrderID, Status: strings.ToLower(string(r.Status)), Amount: r.Amount, Currency: r.Currency,
		})
	}
	return results
}

// Charges is the money that the provider has moved, by order id.
func (p *Pipeline) Charges() map[string][]check.Charge {
	p.t.Helper()
	charges := map[string][]check.Charge{}
	for _, charge := range Get[[]check.Charge](p.t, p.Provider.mock+"/mock/charges") {
		charges[charge.OrderID] = append(charges[charge.OrderID], charge)
	}
	return charges
}

// RequireNoDetours demands that nothing was ever written to a retry topic or the dead-letter queue.
func (p *Pipeline) RequireNoDetours() {
	p.t.Helper()
	for _, topic := range []string{Retry0, Retry1, DLQ} {
		require.Empty(p.t, p.Read(topic), "records on %s", topic)
	}
}

// Judge waits until each order has ended or is a dead letter, and has the independent
// checker go through everything in the pipeline. These must be all its orders.
func (p *Pipeline) Judge(orders ...*Order) check.Verdict {
	p.t.Helper()
	var e check.Evidence
	testenv.Eventually(p.t, "every order to end or become a dead letter", func() bool {
		e.Letters = List[check.Letter](p.t, p.Retry.URL()+"/v1/dead-letters?limit=1000&state=all")
		e.Orders = List[check.Order](p.t, p.Order.URL()+"/v1/orders?limit=100")
		return !slices.ContainsFunc(e.Orders, func(o check.Order) bool {
			return o.Status == "pending" &&
				!slices.ContainsFunc(e.Letters, func(l check.Letter) bool { return l.OrderID == o.ID && l.State == "open" })
		})
	})
	for _, o := range orders {
		e.Accepted = append(e.Accepted, check.Accepted{ID: o.ID, Content: o.Content})
	}
	for _, charges := range p.Charges() {
		e.Charges = append(e.Charges, charges...)
	}
	for _, results := range p.Results() {
		e.Records.Results = append(e.Records.Results, results...)
	}
	e.Records.Orders = p.events(Orders)
	e.Records.Hops = [][]check.Event{p.events(Retry0), p.events(Retry1), p.events(DLQ)}
	return check.Judge(e)
}

func (p *Pipeline) events(topic string) (events []check.Event) {
	p.t.Helper()
	for _, o := range decodeAll[schemas.OrderCreated](p, topic, p.Read(topic)) {
		events = append(events, check.Event{OrderID: o.OrderID, Content: check.Content{
			CustomerID: o.CustomerID, Amount: o.Amount, Currency: o.Currency, PaymentMethod: o.PaymentMethod,
		}})
	}
	return events
}

func codecOf[E schemas.Event](p *Pipeline, topic string) *schemas.Codec[E] {
	p.t.Helper()
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: p.Registry})
	require.NoError(p.t, err)
	codec, err := schemas.NewCodec[E](p.t.Context(), registry, p.Kafka.Name(topic))
	require.NoError(p.t, err)
	return codec
}

func decodeAll[E schemas.Event](p *Pipeline, topic string, records []Record) []E {
	p.t.Helper()
	codec, events := codecOf[E](p, topic), make([]E, len(records))
	for i, record := range records {
		var err error
		events[i], err = codec.Decode(p.t.Context(), record.Value, nil)
		require.NoError(p.t, err, "%s/%d at %d", topic, record.Partition, record.Offset)
	}
	return events
}
