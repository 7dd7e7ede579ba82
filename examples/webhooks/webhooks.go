// Package webhooks is work that is not a payment, behind txkafka and retry
// topics. Each record is posted to a URL at least once, or ends as a dead letter.
// One that fails holds up no other.
package webhooks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// Run delivers the webhooks of a chain's source until the context ends.
func Run(ctx context.Context, client []kgo.Opt, chain retrytopic.Chain, url string) error {
	cfg := retrytopic.Config{Client: client, Group: chain.Source}
	return retrytopic.Run(ctx, cfg, chain, func(msg *message.Message) error { return post(url, msg) })
}

// post can run twice for one record, so it gives the receiver the record's key to know it by.
func post(url string, msg *message.Message) error {
	ctx, cancel := context.WithTimeout(msg.Context(), 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(msg.Payload))
	if err != nil {
		return retrytopic.Wait(errors.New("the webhook URL is malformed")) // not this record's fault
	}
	req.Header.Set("Idempotency-Key", fmt.Sprintf("%x", txkafka.RecordOf(msg).Key))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return retrytopic.Retry("no_answer", errors.Unwrap(err)) // without the URL, which may hold a secret
	}
	defer resp.Body.Close()

	switch {
	case resp.StatusCode < 300:
		return nil
	case resp.StatusCode == http.StatusTooManyRequests:
		return retrytopic.Wait(errors.New(resp.Status))
	case resp.StatusCode >= 500:
		return retrytopic.Retry("receiver_error", errors.New(resp.Status))
	default:
		return retrytopic.DeadLetter("refused", errors.New(resp.Status))
	}
}
