package audit

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/schemas"
)

const (
	ordersPath = "/v1/orders"
	ordersPage = 1000
)

// orderAPI reads the order service's list, which is sorted by id and so by time.
type orderAPI struct {
	*endpoint
	store     store
	sweepLag  time.Duration
	lastSweep millis.Time
	heldAt    millis.Time
	horizon   millis.Time
}

type listedOrder struct {
	ID          string    `json:"id"`
	Amount      int64     `json:"amount"`
	Currency    string    `json:"currency"`
	Status      string    `json:"status"`
	CreatedAt   time.Time `json:"created_at"`
	Reference   string    `json:"reference"`
	ProviderRef string    `json:"provider_ref"`

	NotBefore      time.Time `json:"not_before"`
	Phase          string    `json:"phase"`
	AmountCaptured int64     `json:"amount_captured"`
	AmountRefunded int64     `json:"amount_refunded"`
}

func (o listedOrder) observation() observation {
	created := millis.Of(o.CreatedAt)
	obs := observation{
		orderID: o.ID, created: max(created, millis.Of(o.NotBefore)), reference: o.Reference,
		phase: schemas.Phase(text.Clean(o.Phase, 32)), refunded: o.AmountRefunded,
		event: event{stage: accepted, at: created, amount: o.Amount, currency: currencyCode(o.Currency), status: o.Status},
	}
	if obs.event.setCaptured(o.AmountCaptured); o.Status == paid {
		obs.event.providerRef = text.Clean(o.ProviderRef, maxIDBytes)
	}
	return obs
}

func (a *orderAPI) read(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	idle := p.SweptID == p.HeadID && start.Sub(p.Through) < a.sweepLag
	if !idle && start.Sub(a.lastSweep) >= a.sweepLag/3 {
		if err := a.sweep(ctx, p, out, start.Add(-a.sweepLag)); err != nil {
			return err
		}
		a.lastSweep = start
	}
	if err := a.head(ctx, p, out); err != nil {
		return err
	}
	return a.lookUp(ctx, out)
}

// sweep reads again the orders created before a time. It finds those whose transaction
// committed after the head had passed, and the final status of nearly all the others.
func (a *orderAPI) sweep(ctx context.Context, p *progress, out *batchSender, before millis.Time) error {
	for {
		orders, more, err := a.page(ctx, url.Values{"after": {p.SweptID}}, ordersPage)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(orders, func(obs observation) bool { return obs.event.at >= before }); i >= 0 {
			orders, more = orders[:i], false
		}
		if len(orders) == 0 {
			return nil
		}
		p.SweptID = orders[len(orders)-1].orderID
		p.HeadID = max(p.HeadID, p.SweptID)
		if err := out.send(ctx, batch{observations: orders, progress: p}); err != nil || !more {
			return err
		}
	}
}

// head reads new orders. Under load it leaves the newest for the next round,
// when most will have their final status and so cost one write less.
func (a *orderAPI) head(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	for {
		orders, more, err := a.page(ctx, url.Values{"after": {p.HeadID}}, ordersPage)
		if err != nil {
			return err
		}
		through := start
		if len(orders) > 0 {
			last := orders[len(orders)-1]
			if p.HeadID = last.orderID; more {
				through = min(start, last.event.at)
			}
		}
		p.Through, p.HeldAt, p.Horizon = max(p.Through, through), max(p.HeldAt, a.heldAt), a.horizon
		if err := out.send(ctx, batch{observations: orders, progress: p}); err != nil || through >= start.Add(-time.Second) {
			return err
		}
	}
}

// lookUp asks about the single orders that are due.
func (a *orderAPI) lookUp(ctx context.Context, out *batchSender) error {
	wanted, err := a.store.due(ctx, askOrdersAt, millis.Now(), maxLookUpOrders)
	if err != nil {
		return err
	}
	unlisted := func(o *orderRecord) bool { return o.first(accepted) == nil }
	recalls := 0
	for _, o := range wanted {
		if !unlisted(o) || recalls == maxLookUpRequests {
			continue
		}
		recalls++
		answer, err := a.recall(ctx, o)
		if err != nil {
			return err
		}
		if err := out.send(ctx, batch{observations: []observation{answer}}); err != nil {
			return err
		}
	}
	return a.readStatuses(ctx, out, slices.DeleteFunc(wanted, unlisted))
}

// readStatuses reads orders that have a result and were last seen pending.
// After a backlog they lie close together, so one page answers for many.
func (a *orderAPI) readStatuses(ctx context.Context, out *batchSender, wanted []*orderRecord) error {
	slices.SortFunc(wanted, func(a, b *orderRecord) int { return strings.Compare(a.id, b.id) })
	for requests, after := 0, ""; len(wanted) > 0 && requests < maxLookUpRequests; requests++ {
		asked, from := millis.Now(), wanted[0].first(accepted).at.Time().Format(time.RFC3339Nano)
		orders, more, err := a.page(ctx, url.Values{"created_from": {from}, "after": {after}}, min(10*len(wanted), ordersPage))
		if err != nil {
			return err
		}
		if more {
			after = orders[len(orders)-1].orderID
		}
		var answers []observation
		for ; len(wanted) > 0 && (!more || wanted[0].id <= after); wanted = wanted[1:] {
			answer := observation{orderID: wanted[0].id, unlisted: true}
			if i, found := slices.BinarySearchFunc(orders, answer, byOrderID); found {
				answer = orders[i]
			}
			answer.asked = asked
			answers = append(answers, answer)
		}
		if err := out.send(ctx, batch{observations: answers}); err != nil {
			return err
		}
	}
	return nil
}

func byOrderID(a, b observation) int { return strings.Compare(a.orderID, b.orderID) }

func (a *orderAPI) page(ctx context.Context, query url.Values, limit int) (orders []observation, more bool, err error) {
	var page struct {
		Items []listedOrder `json:"items"`
		Next  string        `json:"next"`
		Held  bool          `json:"waiting_for_upgrade"`

		PrunedBefore time.Time `json:"pruned_before"`
	}
	query.Set("limit", strconv.Itoa(limit))
	if err := a.get(ctx, ordersPath, query, &page); err != nil {
		return nil, false, err
	}
	if page.Items == nil {
		return nil, false, a.unexpected(ordersPath)
	}
	if a.horizon = millis.Of(page.PrunedBefore); page.Held {
		a.heldAt = millis.Now()
	}
	orders = make([]observation, len(page.Items))
	for i, o := range page.Items {
		if !usableID(o.ID) || o.Status != pending && o.Status != paid && o.Status != failed {
			return nil, false, a.unexpected(ordersPath)
		}
		orders[i] = o.observation()
	}
	return orders, page.Next != "" && len(orders) > 0, nil
}
