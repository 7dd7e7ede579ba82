package check

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Written out from the Avro specification: lengths and numbers are doubled by the zigzag.
const (
	header     = "\x00\x00\x00\x00\x01"
	orderBytes = header + "\x04o1" + "\x04c1" + "\x9e\x1f" + "\x06USD" + "\x18pm_card_visa" + "\x02" + "\x00" + "\x00"
	eventBytes = orderBytes + "\x00" + "\x00\x00\x00\x00" + "\x00"
	// Its metadata has a block of one pair, and another that gives its size.
	termsBytes   = orderBytes + "\x02\x02k\x02v" + "\x01\x08\x02l\x02w" + "\x00" + "\x08sepa" + "\x02m" + "\x0cmanual" + "\x02u" + "\x02\xd0\x0f"
	resultBytes  = header + "\x04o1" + "\x00" + "\x9e\x1f" + "\x06USD" + "\x04pi" + "\x00" + "\x02" + "\x02r" + "\x00" + "\xd0\x0f"
	commandBytes = header + "\x04o1" + "\x0ccancel" + "\x4e" + eventBytes + "\x00" + "\x00" + "\x02"
	changeBytes  = header + "\x04o1" + "\x0e" + "\x1crefund_changed" + "\xd0\x0f" + "\x9e\x1f" + "\x06USD" + "\x02r" + "\x04pi" + "\x00" +
		"\xd0\x0f" + "\x14" + "\x06won" + "\x04rf" + "\x0a" + "\x0cfailed" + "\x04no" + "\x04re" + "\x00" + "\x00"
)

var plainEvent = Event{"o1", Content{CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: Healthy}}

func TestDecodingTakesOnlyWholeRecords(t *testing.T) {
	errorOf := map[string]func([]byte) error{
		termsBytes:   func(b []byte) error { _, err := decodeEvent(b); return err },
		resultBytes:  func(b []byte) error { _, _, err := decodeResult(b); return err },
		commandBytes: func(b []byte) error { _, err := decodeCommand(b); return err },
		changeBytes:  func(b []byte) error { _, _, err := decodeChange(b); return err },
	}
	for whole, decode := range errorOf {
		require.NoError(t, decode([]byte(whole)))
		for n := range len(whole) {
			require.Error(t, decode([]byte(whole[:n])), "%q", whole[:n])
		}
		require.Error(t, decode([]byte("\x01"+whole[1:])), "no magic byte")
	}
	require.Error(t, errorOf[resultBytes]([]byte(strings.Replace(resultBytes, "o1\x00", "o1\x04", 1))), "a third status")
	require.Error(t, errorOf[commandBytes]([]byte(strings.Replace(commandBytes, "o1", "o2", 1))), "a command with another's order")
}

func TestDecodingReadsEachFieldAndIgnoresAppendedOnes(t *testing.T) {
	const appended = "\x06web"
	second := time.Unix(1, 0).UTC()
	event, err := decodeEvent([]byte(termsBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Terms{"sepa", "m", "manual", "u", second}, event.Terms)
	result, _, err := decodeResult([]byte(resultBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Result{OrderID: "o1", Status: "paid", Amount: 1999, Currency: "USD", Captured: 1000}, result)
	command, err := decodeCommand([]byte(commandBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Command{AskCancel, plainEvent}, command)
	change, body, err := decodeChange([]byte(changeBytes + appended))
	require.NoError(t, err)
	require.Equal(t, Change{
		OrderID: "o1", Sequence: 7, Type: "refund_changed", OccurredAt: second, Amount: 1999, Currency: "USD",
		Captured: 1000, Refunded: 10, DisputeStatus: "won", Refund: Refund{"rf", 5, "failed", "no"},
	}, change)
	require.Equal(t, Body{"refund.failed", second, Data{
		OrderID: "o1", Reference: "r", RefundID: "rf", Amount: 5, Currency: "USD", FailureCode: "no", AmountRefunded: 10,
	}}, body)
}

func TestTheWitnessSeesWhatWasCommitted(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "orders", "dlq", "payments", "commands", "changes"))
	require.NoError(t, err)
	defer cluster.Close()
	var states []string
	witness, err := Watch(cluster.ListenAddrs(), "witness", Topics{"orders", []string{"dlq"}, "payments", "commands", "changes"},
		func(_, state string) { states = append(states, state) })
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
			&kgo.Record{Topic: "commands", Key: []byte("o1"), Value: []byte(commandBytes)},
			&kgo.Record{Topic: "changes", Key: []byte("o1"), Value: []byte(changeBytes)},
		).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), end))
	}

	records, err := witness.Finish(t.Context())
	require.NoError(t, err)
	events := []Event{plainEvent}
	require.Equal(t, events, records.Orders)
	require.Equal(t, [][]Event{events}, records.Hops)
	require.Equal(t, map[string]int{"o1": 1}, records.Copies)
	require.Len(t, records.Unreadable, 2)
	require.Len(t, records.Results, 1)
	require.Equal(t, Result{"o1", "paid", 1999, "USD", records.Results[0].SeenAt, 1000}, records.Results[0])
	require.Len(t, records.Commands, 1)
	require.Len(t, records.Changes, 1)
	require.Len(t, records.Bodies, 2)
	require.ElementsMatch(t, []string{"paid", ""}, states)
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
