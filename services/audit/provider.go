package audit

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/text"
	"example.com/payonce/provider/stripe"
)

const (
	intentsPath = "/v1/payment_intents"
	intentsPage = 100
	// providerReaders pages are fetched at once: one after the other, a provider
	// that takes 50 ms could not be read faster than 2,000 intents a second.
	providerReaders = 6
	// crowdedSecond is the number of open intents from which reading the whole
	// second of their creation is cheaper than a request for each.
	crowdedSecond = 20

	second millis = 1000
)

// intentList reads Stripe's list of PaymentIntents, which is sorted by creation,
// newest first. A charge does not move an intent in it, so an intent that was
// open is looked up again until it is charged or cancelled.
type intentList struct {
	*endpoint
	store      store
	deployment string
	sweepLag   millis
	sweptAt    millis
	busy       bool // the last round's head took more than a page
}

type listedIntent struct {
	ID       string `json:"id"`
	Status   string `json:"status"`
	Received int64  `json:"amount_received"`
	Currency string `json:"currency"`
	Created  int64  `json:"created"`

	Metadata      map[string]string `json:"metadata"`
	MethodTypes   []string          `json:"payment_method_types"`
	CaptureMethod string            `json:"capture_method"`
	Customer      string            `json:"customer"`
	Description   string            `json:"description"`
}

func (in listedIntent) origin(deployment string) origin {
	switch name := in.Metadata["deployment"]; {
	case name == deployment:
		return originOurs
	case name != "":
		return originOtherDeployment
	case len(in.Metadata) == 1 && slices.Equal(in.MethodTypes, []string{"card"}) &&
		in.Customer == "" && in.Description == "" && in.CaptureMethod != "manual":
		return originBare
	}
	return originOutside
}

func (in listedIntent) sighting(deployment, newer string, read millis) sighting {
	id, created, origin := text.Clean(in.ID, maxIDBytes), millis(in.Created)*second, in.origin(deployment)
	s := sighting{orderID: in.Metadata["order_id"], named: origin == originOurs}
	if !usableID(s.orderID) {
		s.orderID = id // a charge that names no order goes by its own id
	}
	if in.Status != "succeeded" || origin == originOtherDeployment {
		s.intent = openIntent{
			id: id, newer: newer, created: created, checked: read,
			origin: origin, processing: in.Status == "processing" || in.Status == "requires_capture",
		}
		s.canceled = in.Status == "canceled" || origin == originOtherDeployment
		return s
	}
	s.mark = mark{stage: charged, at: created, intent: id, origin: origin, intentCreated: created, currency: currencyCode(in.Currency)}
	var err error
	if s.mark.amount, err = stripe.ToISO(in.Received, s.mark.currency); err != nil {
		// No order can be for this amount, and none may seem to match it.
		s.mark.amount, s.mark.currency = in.Received, s.mark.currency+" (provider's units)"
	}
	return s
}

func (r *intentList) read(ctx context.Context, p *progress, out *feed) error {
	if start := now(); start-r.sweptAt >= r.sweepLag/3 {
		to := wholeSecond(start - r.sweepLag)
		if _, err := r.window(ctx, out, p.SweptTime, to); err != nil {
			return err
		}
		if p.SweptTime, r.sweptAt = max(p.SweptTime, to), start; to > p.HeadTime {
			p.HeadTime, r.busy = to, false // it overtook the head
		}
	}

	// The list is cut by whole seconds. Reading the current one again next round
	// is cheap only while it holds little.
	through := now()
	to := wholeSecond(through) + second
	if r.busy {
		to = wholeSecond(through) - second
		through = to
	}
	if to > p.HeadTime {
		seen, err := r.window(ctx, out, p.HeadTime, to)
		if err != nil {
			return err
		}
		r.busy, p.HeadTime, p.Through = seen > intentsPage, wholeSecond(through), max(p.Through, through)
	}
	return r.ask(ctx, out)
}

func wholeSecond(t millis) millis { return t - t%second }

// window sends the intents created from one time up to another, and counts them.
func (r *intentList) window(ctx context.Context, out *feed, from, to millis) (int64, error) {
	if from >= to {
		return 0, nil
	}
	var seen atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(providerReaders)

	var read func(from, to millis) error
	read = func(from, to millis) error {
		for after := ""; ; {
			intents, last, err := r.page(ctx, from, to, after, intentsPage)
			if err != nil {
				return err
			}
			seen.Add(int64(len(intents)))
			intents = slices.DeleteFunc(intents, func(s sighting) bool { return s.intent.origin == originOtherDeployment })
			if err := out.send(ctx, batch{sightings: intents}); err != nil || last == nil {
				return err
			}
			// A free reader takes the older seconds, and this one finishes its own.
			oldest, reached := from, millis(last.Created)*second
			if reached > oldest && readers.TryGo(func() error { return read(oldest, reached) }) {
				from = reached
			}
			after = last.ID
		}
	}
	readers.Go(func() error { return read(from, to) })
	err := readers.Wait()
	return seen.Load(), err
}

// ask reads open intents again.
func (r *intentList) ask(ctx context.Context, out *feed) error {
	due, err := r.store.due(ctx, askProviderAt, now(), maxAskedOrders)
	if err != nil {
		return err
	}
	var seconds []millis // the most overdue first
	bySecond := map[millis][]sighting{}
	for _, d := range due {
		for _, in := range d.intents {
			if bySecond[in.created] == nil {
				seconds = append(seconds, in.created)
			}
			bySecond[in.created] = append(bySecond[in.created], sighting{orderID: d.id, intent: in})
		}
	}

	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(providerReaders)
	requests := 0
	for _, created := range seconds {
		wanted := bySecond[created]
		if requests >= maxAskRequests {
			break
		}
		if requests += min(len(wanted), crowdedSecond); len(wanted) >= crowdedSecond {
			readers.Go(func() error { return r.find(ctx, out, wanted, "", intentsPage) })
			continue
		}
		for i, s := range wanted {
			readers.Go(func() error { return r.find(ctx, out, wanted[i:i+1], s.intent.newer, 1) })
		}
	}
	return readers.Wait()
}

// find pages through one second until it has met the wanted intents. One that
// the provider no longer lists stays open.
func (r *intentList) find(ctx context.Context, out *feed, wanted []sighting, after string, limit int) error {
	asked, created := now(), wanted[0].intent.created
	for missing := len(wanted); missing > 0; limit = intentsPage {
		intents, last, err := r.page(ctx, created, created+second, after, limit)
		if errors.Is(err, refusal(http.StatusBadRequest)) && limit == 1 {
			after = "" // the neighbour is gone
			continue
		}
		if err != nil {
			return err
		}
		for _, s := range intents {
			id := s.intent.id + s.mark.intent // it has one or the other
			if i := slices.IndexFunc(wanted, func(w sighting) bool { return w.intent.id == id }); i >= 0 {
				s.orderID = wanted[i].orderID
				wanted[i] = s
				missing--
			}
		}
		if last == nil {
			break
		}
		after = last.ID
	}
	for i := range wanted {
		wanted[i].asked = asked
	}
	return out.send(ctx, batch{sightings: wanted})
}

// page returns the page's last intent if more follow it.
func (r *intentList) page(ctx context.Context, from, to millis, after string, limit int) (intents []sighting, last *listedIntent, err error) {
	query := url.Values{
		"created[gte]": {strconv.FormatInt(int64(from/second), 10)},
		"created[lt]":  {strconv.FormatInt(int64(to/second), 10)},
		"limit":        {strconv.Itoa(limit)},
	}
	if after != "" {
		query.Set("starting_after", after)
	}
	var page struct {
		Data    []listedIntent `json:"data"`
		HasMore bool           `json:"has_more"`
	}
	read := now()
	if err := r.get(ctx, intentsPath, query, &page); err != nil {
		return nil, nil, err
	}
	if page.Data == nil || slices.ContainsFunc(page.Data, func(in listedIntent) bool { return !usableID(in.ID) }) {
		return nil, nil, r.unexpected(intentsPath)
	}
	intents = make([]sighting, len(page.Data))
	for i, in := range page.Data {
		intents[i], after = in.sighting(r.deployment, after, read), in.ID
	}
	if page.HasMore && len(page.Data) > 0 {
		last = &page.Data[len(page.Data)-1]
	}
	return intents, last, nil
}
