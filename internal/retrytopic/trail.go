package retrytopic

import (
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/text"
)

// A hop replaces these headers and keeps all others.
const (
	headerPrefix = "payonce-"

	attemptsHeader = headerPrefix + "attempts" // failed attempts so far, in decimal
	replaysHeader  = headerPrefix + "replays"  // times replayed from the dead letters
	dueHeader      = headerPrefix + "due-at"   // RFC 3339
	causeHeader    = headerPrefix + "cause"
	errorHeader    = headerPrefix + "error"
	originHeader   = headerPrefix + "origin"  // topic/partition/offset of the first attempt
	historyHeader  = headerPrefix + "history" // "time topic cause" for each recent failure, joined by commas
)

// resentHeader marks a copy that was made from SQL after a gap in a topic. A hop keeps it.
const resentHeader = headerPrefix + "resent"

// These bounds keep a record's size flat however often it goes round.
const (
	maxHistory    = 12
	maxWordBytes  = 64
	maxNameBytes  = 300
	maxErrorBytes = 512
	maxCount      = 1<<31 - 1

	timeLayout = "2006-01-02T15:04:05.000Z07:00"
)

// Trail is what a record's headers say of its way so far. Any producer can
// write headers, so it informs and never decides whether work was done.
type Trail struct {
	Attempts, Replays int
	DueAt             time.Time
	Cause, Error      string // of the last failure
	Origin            string
	History           []Failure // the most recent ones, oldest first
}

// Failure is one failed attempt.
type Failure struct {
	Topic string
	At    time.Time
	Cause string
}

// TrailOf reads our headers. A malformed one reads as absent, and text is cleaned and bounded.
func TrailOf(headers []kgo.RecordHeader) Trail {
	var t Trail
	for _, header := range headers {
		switch header.Key {
		case attemptsHeader:
			t.Attempts = parseCount(header.Value)
		case replaysHeader:
			t.Replays = parseCount(header.Value)
		case dueHeader:
			t.DueAt = parseTime(string(header.Value))
		case causeHeader:
			t.Cause = word(string(header.Value), maxWordBytes)
		case errorHeader:
			t.Error = text.Clean(string(header.Value), maxErrorBytes)
		case originHeader:
			t.Origin = text.Clean(string(header.Value), maxNameBytes)
		case historyHeader:
			t.History = parseHistory(string(header.Value))
		}
	}
	return t
}

// ReplayHeaders are the headers with which a dead letter goes back to the first
// retry topic, due at once.
func ReplayHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	t := TrailOf(headers)
	t.Replays = min(t.Replays, maxCount-1) + 1
	t.DueAt = time.Unix(0, 0)
	return t.replace(headers)
}

// ResendHeaders are the headers with which lost work goes to the first retry topic, due at once.
func ResendHeaders() []kgo.RecordHeader {
	return withHeader(Trail{DueAt: time.Unix(0, 0)}.replace(nil), resentHeader, "true")
}

// Resent reports whether a record was sent with ResendHeaders, and no person has replayed it since.
func Resent(headers []kgo.RecordHeader) bool {
	return Header(headers, resentHeader) != nil && TrailOf(headers).Replays == 0
}

// Header returns the last header with the key, or nil.
func Header(headers []kgo.RecordHeader, key string) []byte {
	for i := len(headers) - 1; i >= 0; i-- {
		if headers[i].Key == key {
			return headers[i].Value
		}
	}
	return nil
}

// failed adds a failure to the trail.
func (t Trail) failed(f Failure, description string) Trail {
	f.Cause = word(f.Cause, maxWordBytes)
	t.Attempts = min(t.Attempts, maxCount-1) + 1
	t.Cause, t.Error = f.Cause, cleanError(description)
	t.History = append(t.History, f)
	t.History = t.History[max(0, len(t.History)-maxHistory):]
	return t
}

func cleanError(description string) string { return text.Clean(description, maxErrorBytes) }

// replace returns the headers with ours replaced by this trail's.
func (t Trail) replace(headers []kgo.RecordHeader) []kgo.RecordHeader {
	history := make([]string, len(t.History))
	for i, f := range t.History {
		history[i] = formatTime(f.At) + " " + f.Topic + " " + f.Cause
	}
	for _, ours := range [][2]string{
		{attemptsHeader, strconv.Itoa(t.Attempts)},
		{replaysHeader, strconv.Itoa(t.Replays)},
		{dueHeader, formatTime(t.DueAt)},
		{causeHeader, t.Cause},
		{errorHeader, t.Error},
		{originHeader, t.Origin},
		{historyHeader, strings.Join(history, ",")},
	} {
		headers = withHeader(headers, ours[0], ours[1])
	}
	return headers
}

// withHeader returns a copy in which the key has this value, or none if it is empty.
func withHeader(headers []kgo.RecordHeader, key, value string) []kgo.RecordHeader {
	kept := make([]kgo.RecordHeader, 0, len(headers)+1)
	for _, header := range headers {
		if header.Key != key {
			kept = append(kept, header)
		}
	}
	if value == "" {
		return kept
	}
	return append(kept, kgo.RecordHeader{Key: key, Value: []byte(value)})
}

func parseCount(value []byte) int {
	count, err := strconv.ParseInt(strings.TrimSpace(string(value)), 10, 32)
	if err != nil || count < 0 {
		return 0
	}
	return int(count)
}

func parseTime(value string) time.Time {
	at, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
	if at = at.UTC(); err != nil || at.Year() < 1970 || at.Year() > 9999 {
		return time.Time{}
	}
	return at.Truncate(time.Millisecond)
}

func formatTime(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.UTC().Format(timeLayout)
}

func parseHistory(value string) []Failure {
	var history []Failure
	for entry := range strings.SplitSeq(value, ",") {
		at, rest, _ := strings.Cut(strings.TrimSpace(entry), " ")
		topic, cause, _ := strings.Cut(rest, " ")
		f := Failure{At: parseTime(at), Topic: word(topic, maxNameBytes), Cause: word(cause, maxWordBytes)}
		if !f.At.IsZero() && f.Topic != "" {
			history = append(history[max(0, len(history)+1-maxHistory):], f)
		}
	}
	return history
}

// word keeps to the characters of a topic's name, which need no quoting anywhere.
func word(s string, maxBytes int) string {
	return strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, s[:min(len(s), maxBytes)])
}
