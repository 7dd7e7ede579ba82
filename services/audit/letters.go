package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

const lettersNotRead = "the audit does not read the dead-letter store, so it cannot see an order whose letter is missing: give it --retry-url"

// maxLookUpBytes keeps a request within the server's limit on bodies.
const maxLookUpBytes = 60 << 10

// letterStore is the source that asks the dead-letter store about the orders that were last on the dead-letter topic.
//
// A deleted letter leaves no trace to follow, so it asks about all those orders in turn, one page at a time. That
// costs the same however many there are, and an open letter causes no write.
type letterStore struct {
	*endpoint
	store     store
	pageEvery time.Duration
	oneOff    bool

	after    string // the order after which the next page starts
	lastPage millis.Time
}

func (l *letterStore) read(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	asked, err := l.store.refreshAskedAt(ctx)
	if err != nil {
		return err
	}
	awaited, err := l.store.watchedLetters(ctx, atOnce, "")
	if err == nil && len(awaited) > 0 {
		err = l.lookUp(ctx, out, awaited)
	}
	all := l.oneOff || asked > p.Refreshed
	if err != nil || !all && p.Error == "" && start.Sub(l.lastPage) < l.pageEvery {
		return err
	}

	if all {
		l.after = ""
	}
	for more := true; more; more = all && l.after != "" {
		page, err := l.store.watchedLetters(ctx, inTurn, l.after)
		if err != nil {
			return err
		}
		// An empty page is asked about too, so that the report shows whether the store can be read.
		if err := l.lookUp(ctx, out, page); err != nil {
			return err
		}
		if l.after = ""; len(page) == deadletter.MaxLookUp {
			l.after = page[len(page)-1].id
		}
	}
	p.Through, p.Refreshed, l.lastPage = start, asked, start
	return nil
}

func (l *letterStore) lookUp(ctx context.Context, out *batchSender, orders []row) error {
	ids, asked := make([]string, len(orders)), millis.Now()
	for i, o := range orders {
		ids[i] = o.id
	}
	letters, err := l.ask(ctx, ids)
	if err != nil {
		return err
	}
	var b batch
	for _, o := range orders {
		seen := letter{state: letterMissing}
		if s, found := letters[o.id]; found {
			seen = letter{id: s.ID, state: text.Clean(s.State, 32), payment: text.Clean(s.Payment, 32), step: s.Attempts + s.Replays, closedAt: s.ClosedAt}
		}
		// The time moves on only with news or for a verdict, so that an unchanged record needs no write.
		if seen.checked = o.letter.checked; seen != o.letter || o.next.askLetters == atOnce {
			seen.checked = asked
		}
		if seen.state == letterOpen {
			seen = letter{}
		}
		if seen != (letter{}) || o.letter != (letter{}) {
			b.observations = append(b.observations, observation{orderID: o.id, event: event{stage: lettered}, letter: seen})
		}
	}
	if len(b.observations) == 0 {
		return nil
	}
	return out.send(ctx, b)
}

func (l *letterStore) ask(ctx context.Context, ids []string) (map[string]deadletter.Standing, error) {
	body, err := json.Marshal(deadletter.LookUpRequest{OrderIDs: ids})
	if err != nil {
		return nil, err
	}
	if len(body) > maxLookUpBytes { // another producer's ids can be long
		first, err := l.ask(ctx, ids[:len(ids)/2])
		if err != nil {
			return nil, err
		}
		second, err := l.ask(ctx, ids[len(ids)/2:])
		maps.Copy(first, second)
		return first, err
	}
	var answer deadletter.LookUpAnswer
	err = l.call(ctx, apiclient.Request{Method: http.MethodPost, Path: deadletter.LookUpPath, Body: body}, &answer)
	switch status := refusalStatus(err); {
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		return nil, fmt.Errorf("%s (--retry-url) has no route %s: name a `payonce retry` of this release that runs the dlq consumer",
			l.client.URL(), deadletter.LookUpPath)
	case err == nil && answer.Letters == nil:
		return nil, l.unexpected(deadletter.LookUpPath)
	}
	return answer.Letters, err
}
