package audit

import (
	"strconv"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"example.com/payonce/internal/millis"
)

// A checkpoint is how far each source was read, and the totals up to there. It is stored as JSON.
type checkpoint struct {
	SavedAt      millis.Time         `json:"saved_at"`
	Sources      map[string]progress `json:"sources"`
	Stages       totalsByStage       `json:"stages"`
	Waiting      map[string]int64    `json:"places"`   // orders, by their waitingAt
	Findings     map[string]int64    `json:"findings"` // resolved ones too
	Suspected    int64               `json:"doubts"`   // suspicions that are not confirmed yet
	Uncopied     int64               `json:"uncopied"`
	PrunedBefore millis.Time         `json:"pruned_before"`
	// Rules is the last writer's rulesVersion. It is absent if that was a release without one.
	Rules int `json:"rules,omitempty"`
}

// checkpointFormat stores times as numbers. Left to itself, a millis.Time is an RFC 3339 string in JSON.
var checkpointFormat = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	json.WithMarshalers(json.MarshalFunc(func(t millis.Time) ([]byte, error) { return strconv.AppendInt(nil, int64(t), 10), nil })),
	json.WithUnmarshalers(json.UnmarshalFunc(func(number []byte, t *millis.Time) error { return json.Unmarshal(number, (*int64)(t)) })),
)

func newCheckpoint() *checkpoint {
	return &checkpoint{Sources: map[string]progress{}, Stages: totalsByStage{}, Waiting: map[string]int64{}, Findings: map[string]int64{}}
}

func decodeCheckpoint(stored string) (*checkpoint, error) {
	c := newCheckpoint()
	return c, json.Unmarshal([]byte(stored), c, checkpointFormat)
}

func (c *checkpoint) encode() (string, error) {
	encoded, err := json.Marshal(c, checkpointFormat)
	return string(encoded), err
}

// count adds an order's verdict to the totals, or with sign -1 takes it out.
func (c *checkpoint) count(o *orderRecord, sign int64) {
	if o.waitingAt != "" {
		c.Waiting[o.waitingAt] += sign
	}
	for _, f := range o.findings {
		c.Findings[f.Kind] += sign
	}
	for _, s := range o.suspicions {
		if !s.confirmed {
			c.Suspected += sign
		}
	}
	c.Uncopied += sign * int64(o.uncopied)
}

// watermark is the time through which every source in this region has been read.
func (c *checkpoint) watermark() millis.Time {
	return min(c.Sources[ordersSource].Through, c.Sources[topicsSource].Through, c.Sources[providerSource].Through)
}
