package audit

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

const (
	// providerReaders is how many pages are fetched at once. Read one after the other,
	// pages of 100 from a provider that takes 50 ms would give only 2,000 intents a second.
	providerReaders = 6
	// intentsPerPage is what a page usually holds, and the most that goes into one batch.
	intentsPerPage = 100
)

// providerWork is what the audit's tables want of the provider.
type providerWork interface {
	queued(ctx context.Context, q queue, by millis.Time, limit int) ([]row, error)
	refreshAskedAt(ctx context.Context) (millis.Time, error)
}

// intentList is the source that reads the provider's intents, by the time of their creation.
type intentList struct {
	providerClient
	store      providerWork
	pace       *pace
	deployment string
	sweepLag   time.Duration

	lastRead, lastSweep millis.Time
	headIsBusy          bool              // the last round found more than a page of new intents
	resumeAt            openIntent        // where the routine look-ups go on
	owners              map[string]string // order ids by intent, for refunds that were made by hand

	failure      error // of the last reading
	failingSince millis.Time
}

// read leaves the provider alone unless its pace or a request for a refresh says otherwise.
func (r *intentList) read(ctx context.Context, p *progress, out *batchSender) error {
	asked, err := r.store.refreshAskedAt(ctx)
	if err != nil {
		return err
	}
	now, pause := millis.Now(), r.pace.pause(r.lastRead)
	refreshing := asked > p.Refreshed || r.pace.oneOff && r.lastRead == 0
	switch {
	case refreshing && (r.failure == nil || asked > r.lastRead):
		pause, r.headIsBusy = 0, false // the head must not stay behind this time
	case r.failure != nil:
		pause = min(pause, r.lastRead.Sub(r.failingSince)) // a short outage must not show for a whole pause
	}
	if next := r.lastRead.Add(pause); now < next {
		p.RestsUntil = next
		return r.failure
	}

	p.RestsUntil, r.lastRead, r.showTrouble = 0, now, out.showTrouble
	if r.failure == nil {
		r.failingSince = now
	}
	if r.failure = r.readList(ctx, p, out); r.failure != nil {
		return r.failure
	}
	if r.failure = r.lookUp(ctx, out, refreshing); r.failure != nil {
		return r.failure
	}
	if r.failure = r.readRefunds(ctx, p, out, refreshing); r.failure == nil {
		p.Refreshed = asked
	}
	return r.failure
}

func (r *intentList) readList(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	swept := wholeSecond(start.Add(-r.sweepLag))
	if swept <= p.HeadTime {
		if err := r.sweep(ctx, p, out); err != nil {
			return err
		}
		return r.head(ctx, p, out)
	}
	// After a rest or an outage, and on a first run, one list serves as both sweep and head.
	if _, err := r.window(ctx, out, p.SweptTime, wholeSecond(start).Add(time.Second)); err != nil {
		return err
	}
	p.SweptTime, p.HeadTime, p.Through = swept, wholeSecond(start), max(p.Through, start)
	r.lastSweep, r.headIsBusy = start, false
	return nil
}

// sweep reads the list a second time, sweepLag behind the clock. It finds the intents
// that appeared after the head had passed, and most of the others in their final state.
func (r *intentList) sweep(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	if start.Sub(r.lastSweep) < r.sweepLag/3 {
		return nil
	}
	to := wholeSecond(start.Add(-r.sweepLag))
	if _, err := r.window(ctx, out, p.SweptTime, to); err != nil {
		return err
	}
	p.SweptTime, r.lastSweep = max(p.SweptTime, to), start
	return nil
}

// head reads the new intents. A list is cut by whole seconds, so the current second must be
// read again in the next round. Under load that costs too much, and the head stays a second behind.
func (r *intentList) head(ctx context.Context, p *progress, out *batchSender) error {
	through := millis.Now()
	to := wholeSecond(through).Add(time.Second)
	if r.headIsBusy {
		to = wholeSecond(through).Add(-time.Second)
		through = to
	}
	if to <= p.HeadTime {
		return nil
	}
	seen, err := r.window(ctx, out, p.HeadTime, to)
	if err != nil {
		return err
	}
	r.headIsBusy, p.HeadTime, p.Through = seen > intentsPerPage, wholeSecond(through), max(p.Through, through)
	return nil
}

func wholeSecond(t millis.Time) millis.Time { return truncate(t, time.Second) }

// window sends the intents created from one time up to another, and counts them.
//
// The pages of one list can only be read in turn, since each needs the cursor of the one
// before. So after each page, a free reader takes over the seconds older than that page.
func (r *intentList) window(ctx context.Context, out *batchSender, from, to millis.Time) (int64, error) {
	if from >= to {
		return 0, nil
	}
	var seen atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(providerReaders)

	var read func(from, to millis.Time) error
	read = func(from, to millis.Time) error {
		for cursor := ""; ; {
			readAt := millis.Now()
			page, err := r.list(ctx, from, to, cursor)
			if err != nil {
				return err
			}
			seen.Add(int64(len(page.Intents)))
			if err := r.send(ctx, out, page.Intents, readAt); err != nil || page.Next == "" {
				return err
			}
			cursor = page.Next
			if !r.listsPeriods() || len(page.Intents) == 0 {
				continue
			}
			oldest, reached := from, wholeSecond(millis.Of(page.Intents[len(page.Intents)-1].CreatedAt))
			if reached > oldest && readers.TryGo(func() error { return read(oldest, reached) }) {
				from = reached
			}
		}
	}
	readers.Go(func() error { return read(from, to) })
	err := readers.Wait()
	return seen.Load(), err
}

func (r *intentList) send(ctx context.Context, out *batchSender, intents []provider.Intent, readAt millis.Time) error {
	for chunk := range slices.Chunk(intents, intentsPerPage) {
		var b batch
		for _, in := range chunk {
			if origin := originOf(in, r.deployment); origin == originOurs || origin != originOtherDeployment && usableID(in.OrderID) {
				b.observations = append(b.observations, r.observationOf(in, readAt))
			}
		}
		if err := out.send(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// observationOf describes an intent as a charge, or else as an open or a cancelled intent.
func (r *intentList) observationOf(in provider.Intent, readAt millis.Time) observation {
	id, created, origin := text.Clean(in.ID, maxIDBytes), millis.Of(in.CreatedAt), originOf(in, r.deployment)
	obs := observation{orderID: in.OrderID, named: origin == originOurs}
	if obs.named {
		obs.reference = in.Reference
	}
	if !usableID(obs.orderID) {
		obs.orderID = id // a charge of ours that names no order goes by its own id
	}
	if in.State != provider.IntentSucceeded || origin == originOtherDeployment {
		obs.intent = openIntent{id: id, created: created, checked: readAt, origin: origin}
		obs.intent.processing = in.State == provider.IntentProcessing || in.State == provider.IntentAuthorized
		if in.State != provider.IntentOpen {
			obs.intent.waiting = in.State
		} else if _, holds := r.adapter.(provider.Authorizer); holds {
			obs.intent.waiting = provider.IntentAuthorized
		}
		obs.canceled = in.State == provider.IntentCanceled || origin == originOtherDeployment
		return obs
	}
	obs.event = event{
		stage: charged, at: created, amount: in.Amount, currency: currencyCode(in.Currency),
		intent: id, origin: origin, intentCreated: created,
	}
	switch got := in.Received; {
	case got == nil:
	case got.ProviderUnits:
		// The changed currency keeps this figure from matching an order's amount by chance.
		obs.event.amount, obs.event.currency = got.Amount, obs.event.currency+" (provider's units)"
	case got.Amount > 0 && got.Amount < in.Amount:
		obs.event.captured = got.Amount
	default: // no capture could have taken this
		obs.event.amount = got.Amount
	}
	return obs
}
