package avrocodec

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzUnframe(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x07body"), []byte(nil))
	f.Add([]byte("body"), []byte("\x00\x00\x00\x00\x07"))
	f.Add([]byte("body"), []byte("\x010123456789abcdef"))
	f.Fuzz(func(t *testing.T, value, header []byte) {
		ref, body, err := Unframe(value, header)
		switch {
		case err != nil:
			require.ErrorIs(t, err, ErrUndecodable)
		case ref.byGUID:
			require.Equal(t, [][]byte{header, value}, [][]byte{append([]byte{magicGUID}, ref.guid[:]...), body})
		default:
			require.Equal(t, slices.Concat(header, value), Frame(ref.ID, body))
			require.GreaterOrEqual(t, int32(ref.ID), int32(0))
		}
	})
}
