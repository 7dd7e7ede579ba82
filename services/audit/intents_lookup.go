package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

// minIntentsToList is the number of open intents from one second at which listing
// that whole second is cheaper than a request for each.
const minIntentsToList = 20

// lookUp reads again the open intents that are due. An intent keeps its place in the
// list when it is charged, so neither the head nor the sweep would see a late charge.
func (r *intentList) lookUp(ctx context.Context, out *batchSender) error {
	due, err := r.store.due(ctx, askProviderAt, millis.Now(), maxLookUpOrders)
	if err != nil {
		return err
	}
	var seconds []millis.Time // the most overdue first
	bySecond := map[millis.Time][]observation{}
	for _, o := range due {
		for _, in := range o.intents {
			second := wholeSecond(in.created)
			if bySecond[second] == nil {
				seconds = append(seconds, second)
			}
			bySecond[second] = append(bySecond[second], observation{orderID: o.id, intent: in})
		}
	}

	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(providerReaders)
	requests := 0
	for _, second := range seconds {
		if requests >= maxLookUpRequests {
			break
		}
		wanted := bySecond[second]
		if len(wanted) >= minIntentsToList && r.listsPeriods() {
			requests += minIntentsToList
			readers.Go(func() error { return r.lookUpInSecond(ctx, out, second, wanted) })
			continue
		}
		for _, obs := range wanted {
			requests++
			readers.Go(func() error { return r.lookUpOne(ctx, out, obs) })
		}
	}
	return readers.Wait()
}

// lookUpOne retrieves an intent. One that the provider no longer knows stays open.
func (r *intentList) lookUpOne(ctx context.Context, out *batchSender, obs observation) error {
	obs.asked = millis.Now()
	in, err := r.retrieve(ctx, obs.intent.id)
	switch {
	case err == nil:
		obs = r.updated(obs, in)
	case !errors.Is(err, provider.ErrNotFound):
		return err
	}
	return out.send(ctx, batch{observations: []observation{obs}})
}

// lookUpInSecond pages through one second until it has met the wanted intents.
// One that the provider no longer lists stays open.
func (r *intentList) lookUpInSecond(ctx context.Context, out *batchSender, second millis.Time, wanted []observation) error {
	asked := millis.Now()
	for i := range wanted {
		wanted[i].asked = asked
	}
	for cursor, missing := "", len(wanted); missing > 0; {
		page, err := r.list(ctx, second, second.Add(time.Second), cursor)
		if err != nil {
			return err
		}
		for _, in := range page.Intents {
			if i := slices.IndexFunc(wanted, func(obs observation) bool { return obs.intent.id == in.ID }); i >= 0 {
				wanted[i] = r.updated(wanted[i], in)
				missing--
			}
		}
		if cursor = page.Next; cursor == "" {
			break
		}
	}
	return out.send(ctx, batch{observations: wanted})
}

// updated is what a look-up found. It stays with the order that was asked about,
// even if someone has since given the intent another order's id.
func (r *intentList) updated(old observation, in provider.Intent) observation {
	obs := r.observationOf(in, old.asked)
	obs.orderID, obs.asked = old.orderID, old.asked
	return obs
}
