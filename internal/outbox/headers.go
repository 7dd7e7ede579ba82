package outbox

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

var errDamagedHeaders = errors.New("the stored headers are damaged")

// encodeHeaders writes keys and values as Kafka does: each after its length as
// a varint, which is -1 for nil. JSON would not keep a key that is not UTF-8.
func encodeHeaders(headers []kgo.RecordHeader) []byte {
	var b []byte
	for _, h := range headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		if h.Value == nil {
			b = binary.AppendVarint(b, -1)
		} else {
			b = append(binary.AppendVarint(b, int64(len(h.Value))), h.Value...)
		}
	}
	return b
}

func decodeHeaders(b []byte) ([]kgo.RecordHeader, error) {
	var headers []kgo.RecordHeader
	for len(b) > 0 {
		key, rest, keyOK := cutField(b)
		value, rest, valueOK := cutField(rest)
		if !keyOK || !valueOK {
			return nil, errDamagedHeaders
		}
		headers, b = append(headers, kgo.RecordHeader{Key: string(key), Value: value}), rest
	}
	return headers, nil
}

func cutField(b []byte) (field, rest []byte, ok bool) {
	length, n := binary.Varint(b)
	switch {
	case n <= 0 || length < -1 || length > int64(len(b)-n):
		return nil, nil, false
	case length == -1:
		return nil, b[n:], true
	}
	return b[n:][:length], b[n:][length:], true
}
