package txkafka

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCommitsGiveWayOnlyToBrokersThatStaySlow(t *testing.T) {
	const ms = time.Millisecond
	few, many := []*kgo.Record{{}}, []*kgo.Record{{Value: make([]byte, 2<<20-heldSize(&kgo.Record{}))}}
	pace := commitPace{Tuning: Tuning{CommitInterval: 200 * ms, MaxHeldBytes: 4 << 20}}
	for _, commit := range []struct {
		what       string
		outputs    []*kgo.Record
		took, rest time.Duration
	}{
		{"a quick one", few, 10 * ms, 190 * ms},
		{"a hiccup", few, 300 * ms, 0},
		{"slow again", few, 100 * ms, 1100 * ms},
		{"one with no outputs has its own pace", nil, 5 * ms, 195 * ms},
		{"and leaves that of transactions alone", few, 1000 * ms, 200 * ms},
		{"very slow", few, 1000 * ms, 4000 * ms},
		{"outputs that took half the memory in those 5 s", many, 1000 * ms, 1500 * ms},
		{"quick again", few, 10 * ms, 190 * ms},
	} {
		assert.Equal(t, commit.rest, pace.rest(commit.outputs, commit.took), commit.what)
	}
}
