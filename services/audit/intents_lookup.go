package audit

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

// minIntentsToList is the number of open intents from one second at which listing
// that whole second is cheaper than a request for each.
const minIntentsToList = 20

// lookUp reads again the open intents that are due, or for a refresh all of them. An intent keeps its
// place in the list when it is charged, so neither the head nor the sweep would see a late charge.
func (r *intentList) lookUp(ctx context.Context, out *batchSender, all bool) error {
	by, routineCalls := millis.Now(), r.pace.routineCalls(millis.Now())
	if all {
		by, routineCalls, r.resumeAt = math.MaxInt64, maxLookUpRequests, openIntent{}
	}
	due, err := r.store.queued(ctx, askProviderAt, by, maxLookUpOrders)
	if err != nil {
		return err
	}
	var awaited, routine []observation
	var withRefunds []*orderRecord
	for i, o := range due {
		// Refunds share the routine calls with the intents, and get one when they are the most overdue.
		switch {
		case o.listAt == 0 || o.listAt > by || len(withRefunds) == maxLookUpRequests:
		case o.listAt == atOnce:
			withRefunds = append(withRefunds, o.orderRecord)
		case i < routineCalls+len(withRefunds) && routineCalls > 0:
			withRefunds, routineCalls = append(withRefunds, o.orderRecord), routineCalls-1
		}
		for _, in := range o.intents {
			if obs := (observation{orderID: o.id, intent: in}); o.next.askProvider == atOnce {
				awaited = append(awaited, obs)
			} else {
				routine = append(routine, obs)
			}
		}
	}
	slices.SortFunc(awaited, newestFirst)
	if _, err := r.lookUpSome(ctx, out, awaited, maxLookUpRequests); err != nil {
		return err
	}

	// Each round goes on where the last one stopped, so that the oldest get their turn.
	slices.SortFunc(routine, newestFirst)
	if i, _ := slices.BinarySearchFunc(routine, observation{intent: r.resumeAt}, newestFirst); i < len(routine) {
		routine = routine[i:]
	}
	left, err := r.lookUpSome(ctx, out, routine, routineCalls)
	if r.resumeAt = (openIntent{}); len(left) > 0 {
		r.resumeAt = left[0].intent
	}
	for i := 0; err == nil && i < len(withRefunds); i++ {
		err = r.lookUpRefunds(ctx, out, withRefunds[i])
	}
	return err
}

func newestFirst(a, b observation) int {
	return cmp.Or(cmp.Compare(b.intent.created, a.intent.created), cmp.Compare(b.intent.id, a.intent.id))
}

// lookUpSome spends about so many calls on intents that are sorted newest first, and returns those that are left.
// Open intents often lie close together, as in a billing run. So it lists for as long as a page answers for several.
func (r *intentList) lookUpSome(ctx context.Context, out *batchSender, wanted []observation, calls int) ([]observation, error) {
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(providerReaders)
	for pagesPay := r.listsPeriods(); len(wanted) > 0 && calls > 0; {
		first, second := wanted[0], wholeSecond(wanted[0].intent.created)
		n := slices.IndexFunc(wanted, func(obs observation) bool { return obs.intent.created < second })
		if n < 0 {
			n = len(wanted)
		}
		switch {
		case n >= minIntentsToList && r.listsPeriods():
			crowd := wanted[:n]
			readers.Go(func() error { return r.lookUpInSecond(ctx, out, second, crowd) })
			wanted, calls = wanted[n:], calls-minIntentsToList
		case pagesPay && len(wanted) > 1:
			left, err := r.lookUpOnPage(ctx, out, wanted)
			if err != nil {
				return nil, cmp.Or(readers.Wait(), err)
			}
			answered := len(wanted) - len(left)
			// A page that answers for none is not counted, or a single call would never get further.
			wanted, calls, pagesPay = left, calls-min(answered, 1), answered > 1
		default:
			readers.Go(func() error { return r.lookUpOne(ctx, out, first) })
			wanted, calls = wanted[1:], calls-1
		}
	}
	return wanted, readers.Wait()
}

// lookUpOnPage lists one page back from the newest of the intents, and returns those that it did not reach.
// One that the provider no longer lists stays open.
func (r *intentList) lookUpOnPage(ctx context.Context, out *batchSender, wanted []observation) (left []observation, err error) {
	asked := millis.Now()
	page, err := r.list(ctx, wholeSecond(wanted[len(wanted)-1].intent.created), wholeSecond(wanted[0].intent.created).Add(time.Second), "")
	if err != nil {
		return nil, err
	}
	listed, reached := map[string]provider.Intent{}, millis.Time(math.MaxInt64)
	for _, in := range page.Intents {
		listed[in.ID], reached = in, millis.Of(in.CreatedAt)
	}
	var answers []observation
	for _, obs := range wanted {
		obs.asked = asked
		if in, found := listed[obs.intent.id]; found {
			answers = append(answers, r.updated(obs, in))
		} else if page.Next == "" || wholeSecond(obs.intent.created) > reached {
			answers = append(answers, obs)
		} else {
			left = append(left, obs)
		}
	}
	return left, out.send(ctx, batch{observations: answers})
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
