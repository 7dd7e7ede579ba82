package recovery

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
)

// resentHeader marks a record that may repeat one from before a loss. A hop keeps it.
const resentHeader = "payonce-resent"

// ResendHeaders are the headers with which a lost order goes to the first retry topic, due at once.
func ResendHeaders(keyHash string) []kgo.RecordHeader {
	return WithKeyHash(MarkResent(retrytopic.RetryHeaders{DueAt: time.Unix(0, 0)}.Apply(nil)), keyHash)
}

// MarkResent tells a record's readers that they may have seen it before.
func MarkResent(headers []kgo.RecordHeader) []kgo.RecordHeader {
	if MarkedResent(headers) {
		return headers
	}
	return append(headers, kgo.RecordHeader{Key: resentHeader, Value: []byte("true")})
}

// MarkedResent reports whether a record has that mark.
func MarkedResent(headers []kgo.RecordHeader) bool {
	return retrytopic.Header(headers, resentHeader) != nil
}

// Resent reports whether a record was marked as resent, and no person has replayed it since.
func Resent(headers []kgo.RecordHeader) bool {
	return MarkedResent(headers) && retrytopic.ParseHeaders(headers).Replays == 0
}

// keyHashHeader is on the events of our own order API. With it, an order that is put back gets its Idempotency-Key again.
const keyHashHeader = "payonce-key-hash"

const keyHashBytes = 16

// HashKey stands for an Idempotency-Key outside the order database. Hashes are stored, so it must never change.
func HashKey(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:keyHashBytes])
}

func validKeyHash(hash string) bool {
	return len(hash) == 2*keyHashBytes && strings.Trim(hash, "0123456789abcdef") == ""
}

// WithKeyHash adds a key's hash to a record's headers, unless it is "".
func WithKeyHash(headers []kgo.RecordHeader, hash string) []kgo.RecordHeader {
	if hash == "" {
		return headers
	}
	return append(headers, kgo.RecordHeader{Key: keyHashHeader, Value: []byte(hash)})
}

// KeyHashOf returns the hash that a record bears, or "".
func KeyHashOf(headers []kgo.RecordHeader) string {
	if hash := string(retrytopic.Header(headers, keyHashHeader)); validKeyHash(hash) {
		return hash
	}
	return ""
}
