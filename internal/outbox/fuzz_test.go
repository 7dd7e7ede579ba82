package outbox

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func FuzzToken(f *testing.F) {
	for _, seed := range []string{"", "v1 ABC@1700000000000 1 2000", "v1 old 7 7", "v2 ABC 1 2", "v1 ABC 01 +2", "v1 ABC 1 2 3"} {
		f.Add(seed, int64(1), int64(2))
	}
	f.Fuzz(func(t *testing.T, metadata string, first, last int64) {
		if parsed, ok := parseToken(metadata); ok {
			require.Equal(t, metadata, parsed.metadata(), "only what a relay wrote is a token")
			require.NotEmpty(t, parsed.stamp)
		} else {
			require.Zero(t, parsed, "it must mark no row")
		}

		written := newToken()
		written.first, written.last = first, last
		read, ok := parseToken(written.metadata())
		require.True(t, ok)
		require.Equal(t, written, read)
		require.False(t, read.time().IsZero())
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add(encodeHeaders([]kgo.RecordHeader{{Key: "a", Value: []byte("b")}, {Key: "nil"}, {Value: []byte{}}}), "key")
	f.Add([]byte{0xfe, 0xff, 0xff, 0xff, 0x0f, 1}, "\xff")
	f.Fuzz(func(t *testing.T, stored []byte, key string) {
		headers, err := decodeHeaders(stored)
		if err != nil {
			require.ErrorIs(t, err, errDamagedHeaders)
			require.Nil(t, headers)
		}
		require.LessOrEqual(t, len(encodeHeaders(headers)), len(stored), "nothing is made up")

		headers = append(headers, kgo.RecordHeader{Key: key, Value: stored}, kgo.RecordHeader{Key: key})
		encoded := encodeHeaders(headers)
		again, err := decodeHeaders(encoded)
		require.NoError(t, err)
		require.Equal(t, headers, again)
		_, err = decodeHeaders(encoded[:len(encoded)-1])
		require.ErrorIs(t, err, errDamagedHeaders, "the last byte is missing")
	})
}
