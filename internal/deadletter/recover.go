package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
)

// NewRecovery is the dead letters' part in `payonce recover`. A restored database lacks the letters
// of the lost period, and the consumer has passed their records, so they are stored from here.
func NewRecovery(ctx context.Context, deps Deps) (recovery.Letters, error) {
	s, err := newService(ctx, Config{}, deps)
	return letterRecovery{s}, err
}

type letterRecovery struct{ *Service }

func (r letterRecovery) Outbox() *outbox.Outbox { return r.outbox }

// encodeRecord gives the bytes that the consumer would store, and so the same fingerprint.
func encodeRecord(record *kgo.Record) []byte {
	raw := rawRecord{Key: record.Key, Value: record.Value, Headers: make([]rawHeader, len(record.Headers))}
	for i, h := range record.Headers {
		raw.Headers[i] = rawHeader{Key: []byte(h.Key), Value: h.Value}
	}
	encoded, _ := json.Marshal(raw) //nolint:errchkjson // It holds only bytes.
	return encoded
}

func (r letterRecovery) Missing(ctx context.Context, records []*kgo.Record) ([]*kgo.Record, error) {
	fingerprints := make([]string, len(records))
	for i, record := range records {
		fingerprints[i] = fingerprint(record, encodeRecord(record))
	}
	stored, err := findFingerprints(r.db.WithContext(ctx), fingerprints)
	if err != nil {
		return nil, err
	}
	horizon, err := r.prunedBefore(ctx)
	var missing []*kgo.Record
	for i, record := range records {
		if !slices.Contains(stored, fingerprints[i]) && !writtenBefore(record.Timestamp, horizon) {
			missing = append(missing, record)
		}
	}
	return missing, err
}

func (r letterRecovery) Restore(ctx context.Context, records []*kgo.Record) error {
	batch := make([]incoming, len(records))
	for i, record := range records {
		about, err := r.describe(ctx, record)
		if err != nil {
			return err
		}
		batch[i] = newIncoming(record, encodeRecord(record), about)
	}
	return r.save(ctx, batch)
}

func (r letterRecovery) Open(ctx context.Context, orderIDs []string) (map[string]bool, error) {
	shown := make([]string, len(orderIDs))
	for i, id := range orderIDs {
		shown[i] = text.Clean(id, maxNameBytes)
	}
	found, err := findOpenByOrderID(r.db.WithContext(ctx), shown)
	open := map[string]bool{}
	for i, id := range orderIDs {
		if isOpen, lettered := found[shown[i]]; lettered {
			open[id] = isOpen
		}
	}
	return open, err
}

func (r letterRecovery) StopJobs(ctx context.Context) ([]int64, error) {
	ids, err := findRunningJobIDs(r.db.WithContext(ctx))
	for _, id := range ids {
		if _, err := r.endJob(ctx, id, jobCancelled, "cancelled by recover: the letters may have changed"); err != nil && !errors.Is(err, errConflict) {
			return nil, err
		}
	}
	return ids, err
}

func (r letterRecovery) Reconcile(ctx context.Context) error {
	if err := r.closeAllEnded(ctx); err != nil {
		return err
	}
	return r.db.Write(ctx, func(tx *gorm.DB) error { return makeAllDue(tx) })
}
