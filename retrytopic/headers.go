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

// These bounds keep a record's size flat however often it goes round.
const (
	maxHistory    = 12
	maxWordBytes  = 64
	maxNameBytes  = 300
	maxErrorBytes = 512
	maxCount      = 1<<31 - 1

	timeLayout = "2006-01-02T15:04:05.000Z07:00"
)

// RetryHeaders is what a record's headers say of its attempts so far. Any producer can
// write headers, so use them to inform, and never to decide whether work was done.
type RetryHeaders struct {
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

// ParseHeaders reads our headers. A malformed one reads as absent, and text is cleaned and bounded.
func ParseHeaders(headers []kgo.RecordHeader) RetryHeaders {
	var h RetryHeaders
	for _, header := range headers {
		switch header.Key {
		case attemptsHeader:
			h.Attempts = parseCount(header.Value)
		case replaysHeader:
			h.Replays = parseCount(header.Value)
		case dueHeader:
			h.DueAt = parseTime(string(header.Value))
		case causeHeader:
			h.Cause = word(string(header.Value), maxWordBytes)
		case errorHeader:
			h.Error = text.Clean(string(header.Value), maxErrorBytes)
		case originHeader:
			h.Origin = text.Clean(string(header.Value), maxNameBytes)
		case historyHeader:
			h.History = parseHistory(string(header.Value))
		}
	}
	return h
}

// ReplayHeaders are the headers with which a dead letter goes back to the first
// retry topic, due at once.
func ReplayHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	h := ParseHeaders(headers)
	h.Replays = min(h.Replays, maxCount-1) + 1
	h.DueAt = time.Unix(0, 0)
	return h.Apply(headers)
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

// failed adds a failure to the history.
func (h RetryHeaders) failed(f Failure, description string) RetryHeaders {
	f.Cause = word(f.Cause, maxWordBytes)
	h.Attempts = min(h.Attempts, maxCount-1) + 1
	h.Cause, h.Error = f.Cause, cleanError(description)
	h.History = append(h.History, f)
	h.History = h.History[max(0, len(h.History)-maxHistory):]
	return h
}

func cleanError(description string) string { return text.Clean(description, maxErrorBytes) }

// Apply returns a copy of a record's headers in which these take the place of the old ones.
func (h RetryHeaders) Apply(headers []kgo.RecordHeader) []kgo.RecordHeader {
	history := make([]string, len(h.History))
	for i, f := range h.History {
		history[i] = formatTime(f.At) + " " + f.Topic + " " + f.Cause
	}
	for _, ours := range [][2]string{
		{attemptsHeader, strconv.Itoa(h.Attempts)},
		{replaysHeader, strconv.Itoa(h.Replays)},
		{dueHeader, formatTime(h.DueAt)},
		{causeHeader, h.Cause},
		{errorHeader, h.Error},
		{originHeader, h.Origin},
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
