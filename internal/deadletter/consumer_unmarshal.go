package deadletter

import (
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"example.com/payonce/internal/kafkaclient"
)

// maxWaitingBytes is the size of the records that may wait to be stored. Past it, nothing more is fetched.
const maxWaitingBytes = 4 << 20

// exactUnmarshaler makes a message whose payload is the whole record, as a rawRecord in JSON. Watermill's default
// unmarshaler would lose data: it drops the key, and a message's metadata cannot hold repeated or null headers.
//
// Every partition can have a message waiting, and the JSON is a second, larger copy of its record. So Unmarshal
// returns an empty message, and fill adds the payload just before the message is stored.
type exactUnmarshaler struct {
	stopped      <-chan struct{}
	waiting      sync.Map // from a message to its record
	waitingBytes atomic.Int64
}

// OnConsume blocks while too many bytes are waiting, or memory would grow with the number of partitions. Sarama calls
// it before it delivers a record, so blocking delays the next fetch but not the heartbeats.
func (u *exactUnmarshaler) OnConsume(*sarama.ConsumerMessage) {
	for u.waitingBytes.Load() > maxWaitingBytes {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-u.stopped:
			return
		}
	}
}

func sizeOf(m *sarama.ConsumerMessage) int64 {
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += kafkaclient.HeaderWeight + len(h.Key) + len(h.Value)
	}
	return int64(size)
}

func (u *exactUnmarshaler) Unmarshal(m *sarama.ConsumerMessage) (*message.Message, error) {
	msg := message.NewMessage("", nil)
	u.waiting.Store(msg, m)
	u.waitingBytes.Add(sizeOf(m))
	return msg, nil
}

func (u *exactUnmarshaler) fill(msg *message.Message) (err error) {
	found, _ := u.waiting.LoadAndDelete(msg)
	m, ok := found.(*sarama.ConsumerMessage)
	if !ok {
		return errors.New("the subscriber delivered a message twice")
	}
	u.waitingBytes.Add(-sizeOf(m))
	raw := rawRecord{Key: m.Key, Value: m.Value, Headers: make([]rawHeader, len(m.Headers))}
	for i, h := range m.Headers {
		raw.Headers[i] = rawHeader{Key: h.Key, Value: h.Value}
	}
	msg.Payload, err = json.Marshal(raw)
	return err
}
