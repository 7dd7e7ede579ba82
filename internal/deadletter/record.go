package deadletter

import (
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// rawRecord is a Kafka record's exact bytes. As JSON, which is how it is stored and shown, each part is base64 or
// null, so a missing value stays distinct from an empty one on every database driver.
type rawRecord struct {
	Key     []byte      `json:"key"`
	Value   []byte      `json:"value"`
	Headers []rawHeader `json:"headers"`
}

type rawHeader struct {
	Key   []byte `json:"key"` // not a string: JSON would replace invalid UTF-8
	Value []byte `json:"value"`
}

func parseRecord(encoded []byte) (rawRecord, error) {
	var raw rawRecord
	if err := json.Unmarshal(encoded, &raw); err != nil {
		return raw, fmt.Errorf("read a dead letter's bytes: %w", err)
	}
	return raw, nil
}

func (r rawRecord) kafka() *kgo.Record {
	record := &kgo.Record{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(h.Key), Value: h.Value})
	}
	return record
}

// storedRecord keeps a letter's bytes in a table of their own, so that lists and summaries never scan them.
type storedRecord struct {
	Fingerprint string `gorm:"primaryKey"`
	Encoded     string
}

func (storedRecord) TableName() string { return "dead_letter_records" }
