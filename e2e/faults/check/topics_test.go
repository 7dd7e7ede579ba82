package check

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Written out from the Avro specification: lengths and numbers are doubled by the zigzag.
const (
	eventBytes  = "\x00\x00\x00\x00\x01" + "\x04o1" + "\x04c1" + "\x9e\x1f" + "\x06USD" + "\x18pm_card_visa" + "\x02"
	resultBytes = "\x00\x00\x00\x00\x02" + "\x04o1" + "\x02" + "\x9e\x1f" + "\x06USD" + "\x04pi" + "\x04no" + "\x02"
)

func TestDecodingTakesOnlyWholeRecords(t *testing.T) {
	for n := range len(eventBytes) {
		_, err := decodeEvent([]byte(eventBytes[:n]))
		require.Error(t, err, "cut to %d bytes", n)
	}
	for _, bad := range []string{resultBytes[:len(resultBytes)-1], "\x01" + resultBytes[1:], strings.Replace(resultBytes, "o1\x02", "o1\x04", 1)} {
		_, err := decodeResult([]byte(bad))
		require.Error(t, err, "%q", bad)
	}
}

func TestDecodingIgnoresAppendedFields(t *testing.T) {
	const appended = "\x06web"
	event, err := decodeEvent([]byte(eventBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Event{"o1", Content{"c1", 1999, "USD", Healthy}}, event)
	result, err := decodeResult([]byte(resultBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Result{OrderID: "o1", Status: "failed", Amount: 1999, Currency: "USD"}, result)
}

func TestTheWitnessSeesWhatWasCommitted(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "orders", "dlq", "payments"))
	require.NoError(t, err)
	defer cluster.Close()
	witness, err := Watch(cluster.ListenAddrs(), "witness", Topics{"orders", []string{"dlq"}, "payments"})
	require.NoError(t, err)
	defer witness.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.TransactionalID("test"))
	require.NoError(t, err)
	defer producer.Close()

	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(),
			&kgo.Record{Topic: "orders", Key: []byte("o1"), Value: []byte(eventBytes)},
			&kgo.Record{Topic: "orders", Key: []byte("o1"), Value: []byte(eventBytes), Headers: []kgo.RecordHeader{{Key: CopyHeader}}},
			&kgo.Record{Topic: "orders", Key: []byte("o1"), Value: []byte("{}")},
			&kgo.Record{Topic: "dlq", Key: []byte("wrong"), Value: []byte(eventBytes)},
			&kgo.Record{Topic: "payments", Key: []byte("o1"), Value: []byte(resultBytes)},
		).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), end))
	}

	records, err := witness.Finish(t.Context())
	require.NoError(t, err)
	events := []Event{{"o1", Content{"c1", 1999, "USD", Healthy}}}
	require.Equal(t, events, records.Orders)
	require.Equal(t, [][]Event{events}, records.Hops)
	require.Equal(t, map[string]int{"o1": 1}, records.Copies)
	require.Len(t, records.Unreadable, 2)
	require.Len(t, records.Results, 1)
	require.Equal(t, Result{"o1", "failed", 1999, "USD", records.Results[0].SeenAt}, records.Results[0])
}

func TestTheCheckerSharesNoCodeWithTheProduct(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	packages := strings.Fields(string(out))
	require.Contains(t, packages, "github.com/IBM/sarama")
	for _, name := range packages {
		product := strings.HasPrefix(name, "example.com/payonce/") && !strings.HasPrefix(name, "example.com/payonce/e2e/")
		itsLibraries := strings.HasPrefix(name, "github.com/twmb/franz-go") || strings.HasPrefix(name, "github.com/iskorotkov/avro")
		require.False(t, product || itsLibraries, "the checker depends on %s", name)
	}
}
