package mockprovider

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxDeliveries bounds the webhooks that are delayed, queued or being sent. Any further one is dropped.
	maxDeliveries  = 10_000
	webhookWorkers = 8
	webhookTimeout = 10 * time.Second
)

// webhookRetries are the pauses after an answer that is not 2xx. Stripe's add up to three days.
var webhookRetries = []time.Duration{500 * time.Millisecond, 2 * time.Second, 8 * time.Second, 30 * time.Second}

// A delivery is one copy of an event on its way.
type delivery struct {
	event    event
	failures int
}

// A sender posts events to one URL. Its queue is in memory, so a restart loses what is in it.
type sender struct {
	service     *Service
	url, secret string
	client      *http.Client

	due      chan delivery // has room for every delivery, so a send never blocks
	underWay atomic.Int64
	warning  rate.Sometimes
}

// SendWebhooks replaces Config.WebhookURL and WebhookSecret, for a caller that learns its address after New. Call it before Run.
func (s *Service) SendWebhooks(address, secret string) {
	s.webhooks = &sender{
		service: s, url: strings.TrimSpace(address), secret: strings.TrimSpace(secret),
		client: &http.Client{
			Timeout:   webhookTimeout,
			Transport: &http.Transport{MaxIdleConnsPerHost: webhookWorkers, IdleConnTimeout: time.Minute},
			// To Stripe, a redirect is a failure.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		due:     make(chan delivery, maxDeliveries),
		warning: rate.Sometimes{Interval: time.Minute},
	}
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.announce = s.webhooks.add
}

// add queues an event as often, and as late, as the switches say. It never waits.
func (s *sender) add(kind string, object answer) {
	f := s.service.faults.Load()
	if chance(f.WebhookLossRate) {
		return
	}
	copies := 1
	if chance(f.WebhookRepeatRate) {
		copies++
	}
	d := delivery{event: event{identity: newIdentity(0), kind: kind, created: time.Now().Unix(), object: object}}
	for range copies {
		if s.underWay.Add(1) > maxDeliveries {
			s.drop(d, errors.New("too many are waiting"))
			continue
		}
		s.queue(d, duration(rand.Float64()*f.WebhookDelayMS, time.Millisecond))
	}
}

func (s *sender) queue(d delivery, after time.Duration) {
	if after == 0 {
		s.due <- d
		return
	}
	time.AfterFunc(after, func() { s.due <- d })
}

func (s *sender) drop(d delivery, why error) {
	s.underWay.Add(-1)
	s.warning.Do(func() {
		s.service.log.Warn("the mock provider is dropping webhooks", "type", d.event.kind, "error", why)
	})
}

func (s *sender) run(ctx context.Context) {
	defer s.client.CloseIdleConnections()
	var workers sync.WaitGroup
	for range webhookWorkers {
		workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case d := <-s.due:
					s.deliver(ctx, d)
				}
			}
		})
	}
	workers.Wait()
}

func (s *sender) deliver(ctx context.Context, d delivery) {
	switch err := s.post(ctx, d.event); {
	case err == nil || ctx.Err() != nil:
		s.underWay.Add(-1)
	case d.failures == len(webhookRetries):
		s.drop(d, err)
	default:
		s.queue(delivery{d.event, d.failures + 1}, webhookRetries[d.failures])
	}
}

func (s *sender) post(ctx context.Context, e event) error {
	// Rendering takes the store's lock, so by then the change is among what the flush writes.
	body := s.service.store.renderEvent(e)
	if err := s.service.store.journal.flush(); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now := time.Now().Unix()
	mac := hmac.New(sha256.New, []byte(s.secret))
	_, _ = fmt.Fprintf(mac, "%d.%s", now, body) // a hash takes every write
	req.Header.Set("Stripe-Signature", fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	req.Header.Set("Content-Type", "application/json; charset=utf-8")
	res, err := s.client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err // without the URL, which may hold a secret
	} else if err != nil {
		return err
	}
	defer res.Body.Close()
	_, _ = io.CopyN(io.Discard, res.Body, 4<<10) // so that the connection can be used again
	if res.StatusCode/100 != 2 {
		return fmt.Errorf("the endpoint answered %d", res.StatusCode)
	}
	return nil
}
