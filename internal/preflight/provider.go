package preflight

import (
	"context"
	"errors"
	"strings"
	"time"

	"example.com/payonce/provider"
)

// Provider makes the checks of the payment provider, by reads alone.
type Provider struct {
	Adapter provider.Provider
	Timeout time.Duration // of one call
}

func (p Provider) call(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	return read(ctx)
}

// Key checks that the provider takes our key, and says whose it is.
func (p Provider) Key() Check {
	return Check{Name: "provider", Run: func(ctx context.Context) (string, error) {
		switch err := p.call(ctx, p.Adapter.Probe); {
		case errors.Is(err, provider.ErrKeyRefused):
			return "", fault("%w", err)
		case err != nil:
			return "", fault("payments wait until the provider answers: check --provider-url (%w)", err)
		}
		identifier, ok := p.Adapter.(provider.Identifier)
		if !ok {
			return "", unknown("the key is accepted, but this adapter cannot tell its account or its mode: make it a provider.Identifier")
		}
		var account string
		err := p.call(ctx, func(ctx context.Context) (err error) {
			account, err = identifier.Account(ctx)
			return err
		})
		if err != nil {
			return "", fault("no payment starts until the provider has said whose key this is: %w", err)
		}
		return "the key is accepted: " + account, nil
	}}
}

// Reads checks the key's rights to what we read. A service leaves this out, since a provider may ration its reads.
func (p Provider) Reads() Check {
	return Check{Name: "provider-reads", Needs: []string{"provider"}, Run: func(ctx context.Context) (string, error) {
		var allowed []string
		var errs []error
		try := func(what string, read func(context.Context) error) {
			switch err := p.call(ctx, read); {
			case err == nil:
				allowed = append(allowed, what)
			case errors.Is(err, provider.ErrKeyRefused):
				errs = append(errs, fault("the key may not %s: give it that right", what))
			default:
				errs = append(errs, unknown("the provider did not %s: %w", what, err))
			}
		}
		recent := provider.Query{Since: time.Now().Truncate(time.Second)}
		if lister, ok := p.Adapter.(provider.Lister); ok {
			try("list payments", func(ctx context.Context) error {
				_, err := lister.ListBetween(ctx, recent.Since, recent.Since.Add(time.Second), "")
				return err
			})
		}
		if finder, ok := p.Adapter.(provider.Finder); ok {
			try("search payments", func(ctx context.Context) error {
				_, err := finder.Search(ctx, "payonce-doctor", "")
				if errors.Is(err, provider.ErrRejected) { // the provider has no search, and the service lists instead
					_, err = finder.List(ctx, recent.Since, "")
				}
				return err
			})
		}
		if refunder, ok := p.Adapter.(provider.Refunder); ok {
			try("list refunds", func(ctx context.Context) error {
				_, _, err := refunder.ListRefunds(ctx, recent, "")
				return err
			})
		}
		if disputes, ok := p.Adapter.(provider.DisputeLister); ok {
			try("list disputes", func(ctx context.Context) error {
				_, _, err := disputes.ListDisputes(ctx, recent, "")
				return err
			})
		}
		if len(allowed)+len(errs) == 0 {
			return "", skip("this adapter lists nothing")
		}
		return "the key may " + strings.Join(allowed, ", ") + "; only a payment can show that it may charge", worst(errs...)
	}}
}

// Clock compares the provider's clock with this machine's.
func (p Provider) Clock() Check {
	return Check{Name: "provider-clock", Needs: []string{"provider"}, Run: func(ctx context.Context) (string, error) {
		timekeeper, ok := p.Adapter.(provider.Timekeeper)
		if !ok {
			return "", unknown("this adapter cannot read the provider's clock: make it a provider.Timekeeper")
		}
		ctx, cancel := context.WithTimeout(ctx, p.Timeout)
		defer cancel()
		asked := time.Now()
		theirs, err := timekeeper.Now(ctx)
		if errors.Is(err, provider.ErrKeyRefused) {
			return "", fault("%w", err)
		} else if err != nil {
			return "", unknown("the provider's clock cannot be read: %w", err)
		}
		// Their time was read during the call, and may be rounded down. The smallest skew that fits is the one that is certain.
		least, most := time.Until(theirs), theirs.Add(time.Second).Sub(asked)
		return checkSkew("the provider's", min(max(0, least), most))
	}}
}
