package httpserve

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseWhenTakesTimesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	noon, twoHoursAgo := time.Date(2026, time.January, 31, 12, 0, 0, 0, time.UTC), time.Now().Add(-2*time.Hour)
	for typed, want := range map[string]time.Time{
		"2026-01-31 12:00 utc": noon, "2026-01-31 07:00 -05:00": noon, "2026-01-31 13:00:00 +0100": noon, "2026-01-31t13:00:00 01:00": noon,
		" 2H": twoHoursAgo, "2 hours": twoHoursAgo, "2h ago": twoHoursAgo, "120 mins": twoHoursAgo,
		"Now": time.Now(), "1w": time.Now().Add(-168 * time.Hour), "7 Days": time.Now().Add(-168 * time.Hour),
	} {
		got, err := ParseWhen(typed)
		require.NoError(t, err, typed)
		assert.WithinDuration(t, want, got, time.Minute, typed)
	}
	for typed, want := range map[string]string{"1M": "minutes or months", "1 month": "how long ago", "2026-01-31 12:00": "with its zone", "01/02/2026": "a date"} {
		_, err := ParseWhen(typed)
		assert.ErrorContains(t, err, want, typed)
	}
}
