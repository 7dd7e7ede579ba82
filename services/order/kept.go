package order

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/text"
	"example.com/payonce/schemas"
)

// A result that cannot be decoded now may be good: the registry may be away or lack its schema, or a
// newer release may have written it. It waits in a table, where it holds up no other result.
//
// The table stays small whatever is written to the topic. A result's key is its order's id, and the
// result is kept only while that order is pending. Records with no key count together as one order's.
const (
	maxKeptPerOrder = 100
	maxKeptBytes    = 64 << 10 // a real result has a few hundred

	keptPage      = 100
	keptRoundRest = 2 * time.Second
	// keptPageRest spares the database and the registry while no result can be decoded.
	keptPageRest = 250 * time.Millisecond
)

// plainJunk reports whether a record will never be a result. Every release gives its results a key, so
// one without a key is worth keeping only while the registry may yet explain it. It matches no order,
// so unlike the others it is not deleted when an order ends.
func plainJunk(key string, decodeErr error) bool {
	return key == "" && errors.Is(decodeErr, schemas.ErrUndecodable) && !errors.Is(decodeErr, schemas.ErrWithheld)
}

// keep stores a result unless the bounds rule it out. A record that comes twice is stored once.
func (r *results) keep(ctx context.Context, key, value, schemaHeader []byte) error {
	if len(value)+len(schemaHeader) > maxKeptBytes || text.Check(string(key), maxTextBytes) != nil {
		return nil
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%x/%x/%x", key, value, schemaHeader))
	_, err := r.keeps.Do(ctx, keptResult{hex.EncodeToString(digest[:16]), string(key), value, schemaHeader})
	return err
}

// retryKept goes through the kept results again and again, until ctx ends. Every instance does.
func (r *results) retryKept(ctx context.Context) {
	for backoff.Sleep(ctx, keptRoundRest) == nil {
		_ = backoff.Retry(ctx, r.log, "apply kept payment results", func() error { return r.retryRound(ctx) }) // fails only when ctx has ended
	}
}

func (r *results) retryRound(ctx context.Context) error {
	kept, err := countKept(r.db.WithContext(ctx))
	if err != nil {
		return err
	}
	r.metrics.keptResults.Set(float64(kept))
	for after := ""; kept > 0; {
		page, err := selectKept(r.db.WithContext(ctx), after, keptPage)
		if err != nil || len(page) == 0 {
			return err
		}
		done, err := r.applyKept(ctx, page)
		if err == nil && done == 0 {
			err = backoff.Sleep(ctx, keptPageRest)
		}
		if err != nil {
			return err
		}
		after = page[len(page)-1].digest
	}
	return nil
}

// applyKept applies and deletes the results that can be decoded now, and deletes junk and those whose order has ended.
func (r *results) applyKept(ctx context.Context, page []keptResult) (int, error) {
	byOrder := map[string]outcome{}
	var all, done []string
	for _, k := range page {
		all = append(all, k.digest)
		if result, err := r.codec.Decode(ctx, k.value, k.schemaHeader); err == nil {
			v := outcomeOf(result)
			byOrder[v.orderID], done = v, append(done, k.digest)
		} else if plainJunk(k.orderID, err) {
			done = append(done, k.digest)
		}
	}
	// Sorted as a database.Batcher sorts them, so that all instances lock rows in the same order.
	var outcomes []outcome
	for _, id := range slices.Sorted(maps.Keys(byOrder)) {
		outcomes = append(outcomes, byOrder[id])
	}

	var completions []completion
	err := r.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if len(outcomes) > 0 {
			if completions, err = complete(tx, outcomes); err != nil {
				return err
			}
		}
		return deleteKept(tx, all, done)
	})
	if err != nil {
		return 0, err
	}
	for i, c := range completions {
		if c.applied {
			r.monitor.Wrote()
			r.metrics.completed(outcomes[i].status, c.took)
		}
	}
	return len(done), nil
}
