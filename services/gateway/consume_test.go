package gateway_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/gateway"
)

const notes0 = `{"partitions":[{"topic":"notes","partition":0}]}`

func notes0At(offset string) string {
	return `{"offsets":[{"topic":"notes","partition":0,"offset":` + offset + `}]}`
}

func TestEveryFormatReadsWhatWasWritten(t *testing.T) {
	f := start(t)
	f.must("POST", "/topics/orders", asJSON, `{"records":[{"value":`+order("o1")+`}]}`)
	f.must("POST", "/topics/notes/partitions/1", asJSON, `{"records":[{"key":{"k": 1},"value":[1, "a"]},{"key":"gone"}]}`)

	for format, want := range map[string][2]string{
		"avro": {`"o1"`, f.orderAsRead("o1")}, "json": {`"o1"`, f.orderAsRead("o1")}, "binary": {quote([]byte("o1")), quote(f.avroOrder("o1"))},
	} {
		got := f.fetchAtLeast(1, f.consumer(format, format, "orders", true), "")[0]
		require.Equal(t, "orders", got.Topic)
		require.Equal(t, want, [2]string{string(got.Key), string(got.Value)})
	}
	instance := f.consumer("notes", "JSON", "notes", true)
	require.Equal(t, []record{
		{"notes", []byte(`{"k":1}`), []byte(`[1,"a"]`), 1, 0}, {"notes", []byte(`"gone"`), []byte(`null`), 1, 1},
	}, f.fetchAtLeast(2, instance, ""))
	require.Equal(t, answer{http.StatusOK, asJSON, "[]\n"}, f.call("GET", instance+"/records?timeout=0", asJSON, ""))
	f.refused(40601, f.call("GET", instance+"/records", asAvro, ""))
}

func TestAbortedRecordsAreNeverSent(t *testing.T) {
	f := start(t)
	producer := testenv.Client(t, f.kafka, kgo.TransactionalID(f.kafka.Name("test")), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: f.kafka.Name("notes"), Value: []byte("1")}).FirstErr())
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	f.write("notes", 0, "2")
	require.Equal(t, []string{"2"}, values(f.fetchAtLeast(1, f.consumer("g", "json", "notes", true), "")))
}

// Kafka answers a commit before it ends the transaction, so a caller can know an offset that readers cannot reach yet.
func TestAnOffsetInAnOpenTransactionIsNotPastTheEnd(t *testing.T) {
	f := start(t)
	producer := testenv.Client(t, f.kafka, kgo.TransactionalID(f.kafka.Name("test")),
		kgo.TransactionTimeout(testenv.Patience), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, producer.BeginTransaction())
	for _, value := range numbers(0, 3) {
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: f.kafka.Name("notes"), Value: []byte(value)}).FirstErr())
	}
	require.JSONEq(t, `{"beginning_offset":0,"end_offset":3}`, f.must("GET", "/topics/notes/partitions/0/offsets", asPlain, ""))

	inside, atEnd := f.consumer("g", "json", "", false), f.consumer("h", "json", "", false)
	f.must("POST", inside+"/assignments", asPlain, notes0)
	f.must("POST", inside+"/offsets", asPlain, notes0At("0"))
	f.must("POST", inside+"/positions", asPlain, notes0At("2"))
	f.must("POST", atEnd+"/assignments", asPlain, notes0)
	f.must("POST", atEnd+"/positions/end", asPlain, notes0)

	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	require.Equal(t, numbers(2, 3), values(f.fetchAtLeast(1, inside, "")))
	require.Equal(t, numbers(0, 3), values(f.fetchAtLeast(3, atEnd, "")), "a seek to the end passes nothing that commits later")
}

func TestRecordsCutOffByMaxBytesAreNeitherLostNorCommitted(t *testing.T) {
	f := start(t)
	f.write("notes", 0, numbers(0, 10)...)
	f.write("notes", 1, numbers(10, 20)...)

	first := f.consumer("g", "json", "notes", true)
	got := f.fetchAtLeast(1, first, "max_bytes=1")
	require.Len(t, got, 1, "a record over the limit comes alone")
	body := f.must("GET", first+"/records?max_bytes=300", asJSON, "")
	require.LessOrEqual(t, len(body), 300)
	got = append(got, parse[[]record](f, body)...)
	require.Greater(t, len(got), 2)
	f.must("DELETE", first, asPlain, "")

	got = append(got, f.fetchAtLeast(20-len(got), f.consumer("g", "json", "notes", true), "")...)
	require.ElementsMatch(t, numbers(0, 20), values(got))
}

func TestARecordThatCannotBeConvertedWaitsUntilTheCallerPassesIt(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "0", "not JSON", "\x00\x00\x00\x00\x01cut", "3")
	instance := f.consumer("g", "json", "notes", true)
	require.Equal(t, []string{"0"}, values(f.fetchAtLeast(1, instance, "")))

	for _, stuck := range []int64{1, 2} {
		for range 2 {
			r := f.refused(42203, f.call("GET", instance+"/records?timeout=30000", asJSON, ""))
			require.Equal(t, &record{Topic: "notes", Offset: stuck}, r.Position)
		}
		f.must("POST", instance+"/positions", asPlain, notes0At(quote(stuck+1)))
	}
	require.Equal(t, []string{"3"}, values(f.fetchAtLeast(1, instance, "")))
}

func TestOnlyWhatTheCallerCommitsIsPassedOver(t *testing.T) {
	f := start(t)
	f.write("notes", 0, numbers(0, 5)...)
	first := f.consumer("g", "json", "notes", false)
	f.fetchAtLeast(5, first, "")
	require.JSONEq(t, `{"offsets":[]}`, f.must("GET", first+"/offsets", asPlain, notes0))
	f.refused(422, f.call("POST", first+"/offsets", asPlain, notes0At("5")))
	f.must("POST", first+"/offsets", asPlain, notes0At("2"))
	require.JSONEq(t, notes0At(`3,"metadata":""`), f.must("GET", first+"/offsets", asPlain, notes0))
	f.must("DELETE", first, asPlain, "")

	second := f.consumer("g", "json", "notes", false)
	require.Equal(t, numbers(3, 5), values(f.fetchAtLeast(2, second, "")))
	f.must("POST", second+"/offsets", asPlain, "")
	require.JSONEq(t, notes0At(`5,"metadata":""`), f.must("GET", second+"/offsets", asPlain, notes0))
}

func TestAssignedPartitionsCanBeReadFromAnywhere(t *testing.T) {
	f := start(t)
	f.write("notes", 0, numbers(0, 3)...)
	f.write("notes", 1, "9")
	instance := f.consumer("g", "json", "", true)
	f.refused(40903, f.call("GET", instance+"/records", asJSON, ""))
	f.refused(40903, f.call("POST", instance+"/positions/end", asPlain, notes0))
	f.must("POST", instance+"/assignments", asPlain, notes0)
	require.JSONEq(t, notes0, f.must("GET", instance+"/assignments", asPlain, ""))
	f.refused(40903, f.call("POST", instance+"/subscription", asPlain, `{"topics":["notes"]}`))

	f.must("POST", instance+"/positions/end", asPlain, notes0)
	f.write("notes", 0, "3")
	require.Equal(t, numbers(3, 4), values(f.fetchAtLeast(1, instance, "")))
	f.must("POST", instance+"/positions/beginning", asPlain, notes0)
	require.Equal(t, numbers(0, 4), values(f.fetchAtLeast(4, instance, "")))
	f.refused(422, f.call("POST", instance+"/positions", asPlain, notes0At("5")))

	f.must("DELETE", instance+"/subscription", asPlain, "")
	f.must("POST", instance+"/subscription", asPlain, `{"topic_pattern":"n.*|private"}`)
	require.JSONEq(t, `{"topics":["notes"]}`, f.must("GET", instance+"/subscription", asPlain, ""))
	require.Equal(t, []string{"9"}, values(f.fetchAtLeast(1, instance, "")))
}

func TestAPartitionThatMovesToAnotherInstanceLosesNothing(t *testing.T) {
	f := start(t)
	f.write("notes", 0, numbers(0, 10)...)
	f.write("notes", 1, numbers(10, 20)...)
	first := f.consumer("g", "json", "notes", true)
	got := f.fetchAtLeast(2, first, "max_bytes=1")

	second := f.consumer("g", "json", "notes", true)
	testenv.Eventually(t, "a partition each", func() bool {
		return strings.Count(f.must("GET", second+"/assignments", asPlain, ""), "notes") == 1
	})
	fromFirst, fromSecond := f.fetchAtLeast(8, first, ""), f.fetchAtLeast(8, second, "")
	for _, r := range fromFirst {
		require.NotEqual(t, fromSecond[0].Partition, r.Partition)
	}
	require.Subset(t, values(append(append(got, fromFirst...), fromSecond...)), numbers(0, 20))
}

func TestAnIdleInstanceExpiresAndItsLastFetchIsSentAgain(t *testing.T) {
	f := start(t, func(c *gateway.Config) { c.IdleTimeout, c.MaxInstances = time.Second, 1 })
	f.write("notes", 0, "1")
	const settings, instance = `{"name":"a","format":"json","auto.offset.reset":"earliest"}`, "/consumers/g/instances/a"
	for range 2 {
		testenv.Eventually(t, "a new instance to get the record", func() bool {
			if f.call("POST", "/consumers/g", asPlain, settings).status != http.StatusOK {
				return false // the last one is still there, and asking does not keep it alive
			}
			f.call("POST", instance+"/subscription", asPlain, `{"topics":["notes"]}`)
			return strings.Contains(f.call("GET", instance+"/records?timeout=30000", asJSON, "").body, `"value":1`)
		})
	}
}

func TestInstancesAreCheckedAndBounded(t *testing.T) {
	f := start(t, func(c *gateway.Config) {
		c.MaxInstances, c.ReadTopics, c.PublicURL = 1, []string{"payments"}, "https://pay.example.com/kafka/"
	})
	for _, settings := range []string{`{"format":"xml"}`, `{"auto.offset.reset":"now"}`, `{"auto.commit.enable":1}`, `{"name":"a/b"}`} {
		f.refused(42204, f.call("POST", "/consumers/g", asPlain, settings))
	}
	require.JSONEq(t, `{"instance_id":"a","base_uri":"https://pay.example.com/kafka/consumers/g/instances/a"}`,
		f.must("POST", "/consumers/g", asPlain, `{"name":"a","auto.commit.enable":false}`))
	f.refused(40902, f.call("POST", "/consumers/g", asPlain, `{"name":"a"}`))
	f.refused(429, f.call("POST", "/consumers/g", asPlain, ""))

	const instance = "/consumers/g/instances/a"
	f.refused(40301, f.call("POST", instance+"/subscription", asPlain, `{"topics":["orders"]}`))
	f.refused(40301, f.call("POST", instance+"/assignments", asPlain, notes0))
	f.refused(40401, f.call("POST", instance+"/subscription", asPlain, `{"topics":["private"]}`))
	f.must("DELETE", instance, asPlain, "")
	f.refused(40403, f.call("GET", instance+"/records", asBinary, ""))
	f.must("POST", "/consumers/g", asPlain, "")
}

func TestCallersCannotJoinThePipelinesGroups(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "1")
	instance := f.consumer("payment", "json", "notes", true)
	f.fetchAtLeast(1, instance, "")
	f.must("DELETE", instance, asPlain, "")

	groups, err := kadm.NewClient(testenv.Client(t, f.kafka)).ListGroups(t.Context())
	require.NoError(t, err)
	require.Contains(t, groups, f.kafka.Name("gateway:payment"))
	require.NotContains(t, groups, f.kafka.Name("payment"))
}
