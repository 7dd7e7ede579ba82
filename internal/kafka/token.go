package kafka

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"example.com/payonce/internal/text"
)

const (
	// fetchTimeout bounds one attempt to get a token.
	fetchTimeout = 10 * time.Second
	// renewalWait is how long a connection waits for a new token while the old one is still good.
	// Any longer, and a slow issuer would make consumers miss their heartbeats.
	renewalWait = time.Second
	// pauseAfterFailure keeps a process's many connections from flooding an issuer that is in trouble.
	pauseAfterFailure = time.Second
)

// Token is a bearer token for SASL/OAUTHBEARER.
type Token struct {
	Value   string
	Expires time.Time
}

// FetchToken gets a new token. One call ends before the next begins. Its error is logged, so it must quote no secret.
type FetchToken func(context.Context) (Token, error)

// IAMTokens is nil unless the program imports package mskiam.
var IAMTokens func(region string) FetchToken

// tokenCache gives one token to all the connections that sign in alike.
//
// Both clients ask it whenever they connect, and again shortly before the broker would end their
// session (KIP-368). A token is renewed once half of its life is over, so that they then get one
// that makes for a long session. If the renewal fails, the old token is used until it expires.
type tokenCache struct {
	fetch FetchToken

	mu        sync.Mutex
	current   Token
	failure   error // of the last fetch
	nextFetch time.Time
	fetching  chan struct{} // closed when the fetch under way ends, and nil without one
}

// tokenCaches holds a cache for each way of signing in. Security cannot hold it, since it is copied for each client.
var tokenCaches sync.Map

func sharedTokenCache(key string, fetch FetchToken) *tokenCache {
	cache, _ := tokenCaches.LoadOrStore(key, &tokenCache{fetch: fetch})
	return cache.(*tokenCache)
}

func (c *tokenCache) get(ctx context.Context) (string, error) {
	c.mu.Lock()
	usable := time.Now().Before(c.current.Expires)
	if c.fetching == nil && (!time.Now().Before(c.nextFetch) || !usable && c.failure == nil) {
		c.fetching = make(chan struct{})
		go c.renew(context.WithoutCancel(ctx)) // other connections wait for it too
	}
	fetching := c.fetching
	c.mu.Unlock()

	if fetching != nil {
		var giveUp <-chan time.Time
		if usable {
			giveUp = time.After(renewalWait)
		}
		select {
		case <-fetching:
		case <-giveUp:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case time.Now().Before(c.current.Expires):
		return c.current.Value, nil
	case c.failure != nil:
		return "", c.failure
	}
	return "", noTokenError("the token for Kafka has expired, and there is no new one yet")
}

func (c *tokenCache) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	fresh, err := c.fetch(ctx)

	c.mu.Lock()
	outageBegins := err != nil && c.failure == nil && c.current.Value != "" // without any token yet, Ping reports it
	if err != nil {
		c.failure, c.nextFetch = noTokenError(text.Clean(err.Error(), 1000)), time.Now().Add(pauseAfterFailure)
	} else {
		c.current, c.failure, c.nextFetch = fresh, nil, time.Now().Add(time.Until(fresh.Expires)/2)
	}
	close(c.fetching)
	c.fetching = nil
	expires := c.current.Expires
	c.mu.Unlock()

	if outageBegins {
		slog.Warn("the token for Kafka was not renewed, and work will wait once it expires", "expires", expires, "error", err)
	}
}

// noTokenError does not wrap its cause, because franz-go would take a failure to dial the issuer for a failure to dial the broker.
type noTokenError string

func (e noTokenError) Error() string { return string(e) }

// Temporary makes franz-go try again, as it does when a broker is away.
func (noTokenError) Temporary() bool { return true }
