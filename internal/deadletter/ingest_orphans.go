package deadletter

import (
	"context"
)

// orphansPerStep bounds memory, since a record can be a megabyte.
const orphansPerStep = 32

// restoreOrphans makes a letter for each stored record that has none. There are two ways to get such a record: the
// database refused the letter's row (see keepRefused), or an older release dropped a letter whose id was already in
// use, as happens after a database is moved without its sequences.
func (s *Service) restoreOrphans(ctx context.Context) error {
	for after := ""; ; {
		orphans, err := findOrphans(s.db.WithContext(ctx), after, orphansPerStep)
		if err != nil || len(orphans) == 0 {
			return err
		}
		batch := make([]incoming, len(orphans))
		for i, orphan := range orphans {
			raw, err := parseRecord([]byte(orphan.Encoded))
			if err != nil {
				return err
			}
			record := raw.kafka()
			record.Partition, record.Offset = -1, -1 // only the lost row had them
			about, err := s.describe(ctx, record)
			if err != nil {
				return err
			}
			batch[i] = newIncoming(record, []byte(orphan.Encoded), about)
			batch[i].Fingerprint, after = orphan.Fingerprint, orphan.Fingerprint
		}
		if err := s.save(ctx, batch); err != nil {
			return err
		}
		s.log.Warn("stored dead letters again whose rows were missing", "count", len(orphans))
	}
}
