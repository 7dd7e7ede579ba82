package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"example.com/payonce/retrytopic"
)

const (
	// maxAnswerBytes bounds an answer's headers, and what is read of its body.
	maxAnswerBytes = 64 << 10
	maxRetryAfter  = 10 * time.Minute
)

// endpoint is the shop's URL. Its errors reach logs and topics, so they never quote the URL or the shop's answer.
type endpoint struct {
	url     string
	timeout time.Duration
	signers []*standardwebhooks.Webhook
	// Unlike an http.Client, a transport follows no redirect.
	transport *http.Transport
}

func newEndpoint(cfg Config) (*endpoint, error) {
	secrets := []string{cfg.Secret}
	if cfg.SecondSecret != "" {
		secrets = append(secrets, cfg.SecondSecret)
	}
	var signers []*standardwebhooks.Webhook
	for _, secret := range secrets {
		signer, err := standardwebhooks.NewWebhook(secret)
		if err != nil {
			return nil, fmt.Errorf("read a webhook secret: %w", err)
		}
		signers = append(signers, signer)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = cfg.Concurrency, cfg.Concurrency
	transport.MaxResponseHeaderBytes, transport.DisableCompression = maxAnswerBytes, true
	return &endpoint{url: cfg.URL, timeout: cfg.Timeout, signers: signers, transport: transport}, nil
}

// post makes one attempt. Every answer but a 2xx is worth a retry: a 401 or a 404 is
// more often a bad deploy of the shop than its last word on this event.
func (e *endpoint) post(ctx context.Context, id string, body []byte) (retryAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	req, err := e.request(ctx, id, body)
	if err != nil {
		return 0, retrytopic.Wait(errors.New("no request can be made from --webhook-url and --webhook-secret"))
	}
	resp, err := e.transport.RoundTrip(req)
	if err != nil {
		return 0, retrytopic.Retry(causeNoAnswer, fmt.Errorf("the shop did not answer: %s", whyNoAnswer(err)))
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxAnswerBytes) // so that the connection can be used again
	if resp.StatusCode/100 == 2 {
		return 0, nil
	}
	return parseRetryAfter(resp.Header.Get("Retry-After"), time.Now()),
		retrytopic.Retry(causeNotAccepted, fmt.Errorf("the shop answered %d", resp.StatusCode))
}

// request signs with the present time, since a receiver refuses a signature that is minutes old.
func (e *endpoint) request(ctx context.Context, id string, body []byte) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	now := time.Now()
	signatures := make([]string, len(e.signers))
	for i, signer := range e.signers {
		if signatures[i], err = signer.Sign(id, now, body); err != nil {
			return nil, err
		}
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "payonce")
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return req, nil
}

// whyNoAnswer stands in for the error's own text, which can name the host or quote what the server sent.
func whyNoAnswer(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name was not resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its TLS certificate is expired, untrusted or for another name"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "timed out"
	}
	return "it hung up, or does not speak the URL's protocol"
}

// parseRetryAfter reads seconds or a date. It gives 0 for anything else.
func parseRetryAfter(value string, now time.Time) time.Duration {
	if at, err := http.ParseTime(value); err == nil {
		return min(max(at.Sub(now), 0), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // a number that is too large gives the largest
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}
