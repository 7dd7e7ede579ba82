package httpserve

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	agoPattern = regexp.MustCompile(`^(\d{1,4}) ?(mins?|minutes?|hours?|days?|weeks?|[mhdw])( ago)?$`)
	capitalM   = regexp.MustCompile(`^\d+ ?M\b`)
	agoUnits   = map[byte]time.Duration{'m': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'w': 7 * 24 * time.Hour}

	// A lone space before an offset is what its plus sign becomes when the client does not escape it.
	zoneSpellings = strings.NewReplacer(" UTC", "Z", " Z", "Z", " -", "-", " +", "+", "  ", "+", " ", "+")
)

// ParseWhen takes what an operator types for a moment: a time with its zone, a date (in UTC), or how long ago.
func ParseWhen(value string) (time.Time, error) {
	value = strings.TrimSpace(value)
	if strings.EqualFold(value, "now") {
		return time.Now(), nil
	}
	if capitalM.MatchString(value) {
		return time.Time{}, errors.New("could mean minutes or months: write m for minutes, or d for days")
	}
	if ago, err := time.ParseDuration(strings.ToLower(value)); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	if parts := agoPattern.FindStringSubmatch(strings.ToLower(value)); parts != nil {
		n, _ := strconv.Atoi(parts[1])
		return time.Now().Add(-time.Duration(n) * agoUnits[parts[2][0]]), nil
	}
	if date, clock, found := strings.Cut(value, " "); found && len(date) == len(time.DateOnly) {
		value = date + "T" + clock
	}
	value = zoneSpellings.Replace(strings.ToUpper(value))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", time.DateOnly} {
		if t, err := time.Parse(layout, value); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("must be a time with its zone (2026-01-31T12:00:00Z), a date (2026-01-31) or how long ago (90m, 7d)")
}
