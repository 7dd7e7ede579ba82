package millis

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnyTimeSurvivesJSON(t *testing.T) {
	for want, at := range map[string]time.Time{
		`"2026-01-31T11:00:00.25Z"`:  time.Date(2026, time.January, 31, 12, 0, 0, 250_999_999, time.FixedZone("", 3600)),
		`"1970-01-01T00:00:00.001Z"`: time.UnixMilli(-5),
		`"9999-01-01T00:00:00Z"`:     time.UnixMilli(1 << 60),
	} {
		encoded, err := json.Marshal(Of(at))
		require.NoError(t, err)
		assert.Equal(t, want, string(encoded))
		var read Time
		require.NoError(t, json.Unmarshal(encoded, &read))
		assert.Equal(t, Of(at), read)
	}
}

func TestZeroMeansNoTime(t *testing.T) {
	assert.Zero(t, Of(time.Time{}))
	assert.True(t, Time(0).Time().IsZero())
	assert.Equal(t, []Time{5, 5, 3, 0}, []Time{Earliest(0, 5), Earliest(5, 0), Earliest(5, 3), Earliest(0, 0)})
}

func TestAddAndSub(t *testing.T) {
	assert.Equal(t, Time(2500), Time(1000).Add(1500*time.Millisecond))
	assert.Equal(t, -1500*time.Millisecond, Time(1000).Sub(2500))
	assert.Positive(t, Of(time.UnixMilli(1<<60)).Sub(1), "a span of 8,000 years must not wrap around")
}
