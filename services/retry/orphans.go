package retry

import (
	"context"
	"fmt"
)

// orphansPerStep bounds memory, since a record can be a megabyte.
const orphansPerStep = 32

// restoreOrphans makes letters of stored bytes that have none. The first release left such bytes behind whenever a
// new letter's id was taken, as it is after a database is moved without its sequences. So does a refused row.
func (o *office) restoreOrphans(ctx context.Context) error {
	for after := ""; ; {
		var orphans []storedRecord
		err := o.db.WithContext(ctx).Where("fingerprint > ?", after).
			Where("NOT EXISTS (SELECT 1 FROM dead_letters WHERE dead_letters.fingerprint = dead_letter_records.fingerprint)").
			Order("fingerprint").Limit(orphansPerStep).Find(&orphans).Error
		if err != nil {
			return fmt.Errorf("look for bytes without a dead letter: %w", err)
		}
		if len(orphans) == 0 {
			return nil
		}
		arrivals := make([]arrival, len(orphans))
		for i, orphan := range orphans {
			raw, err := parseRecord([]byte(orphan.Encoded))
			if err != nil {
				return err
			}
			record := raw.kafka()
			record.Partition, record.Offset = -1, -1 // only the lost row had them
			about, err := o.describe(ctx, record)
			if err != nil {
				return err
			}
			arrivals[i] = newArrival(record, []byte(orphan.Encoded), about)
			arrivals[i].Fingerprint, after = orphan.Fingerprint, orphan.Fingerprint
		}
		if err := o.store(ctx, arrivals); err != nil {
			return err
		}
		o.log.Warn("stored dead letters again whose rows were missing", "count", len(orphans))
	}
}
