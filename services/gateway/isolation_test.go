package gateway_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// poll fetches as a caller who notes errors and goes on, until done says so.
func (f *fixture) poll(instance string, done func(got []string, errs []refusal) bool) (got []string, errs []refusal) {
	f.Helper()
	testenv.Eventually(f.T, "the records and errors that are due", func() bool {
		if a := f.call("GET", instance+"/records?timeout=100", asJSON, ""); a.status == http.StatusOK {
			got = append(got, values(parse[[]record](f, a.body))...)
		} else {
			errs = append(errs, f.refused(42203, a))
		}
		return done(got, errs)
	})
	return got, errs
}

func TestJunkHoldsOnlyItsOwnPartition(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "0", "junk", "2")
	f.write("notes", 1, "10")
	instance := f.consumer("g", "json", "notes", true)
	got, errs := f.poll(instance, func(got []string, errs []refusal) bool { return len(got) >= 2 && len(errs) > 0 })
	require.ElementsMatch(t, []string{"0", "10"}, got)
	require.Equal(t, &record{Topic: "notes", Offset: 1}, errs[0].Position)
	require.Contains(t, errs[0].Message, `POST `+notes0At("2")+` to /positions`)

	f.write("notes", 1, "11")
	got, _ = f.poll(instance, func(got []string, _ []refusal) bool { return len(got) > 0 })
	require.Equal(t, []string{"11"}, got)

	// Automatic commits pass neither the junk nor the record behind it.
	f.must("DELETE", instance, asPlain, "")
	instance = f.consumer("g", "json", "notes", true)
	got, errs = f.poll(instance, func(_ []string, errs []refusal) bool { return len(errs) > 0 })
	require.Empty(t, got)
	require.Equal(t, &record{Topic: "notes", Offset: 1}, errs[0].Position)

	f.must("POST", instance+"/positions", asPlain, notes0At("2"))
	require.Equal(t, []string{"2"}, values(f.fetchAtLeast(1, instance, "")))
}

func TestControlCharactersInARecordAreEscaped(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "\"a\u009b\u202eb\"")
	instance := f.consumer("g", "json", "notes", true)
	var body string
	testenv.Eventually(t, "the record", func() bool {
		body = f.call("GET", instance+"/records?timeout=100", asJSON, "").body
		return strings.Contains(body, "notes")
	})
	require.Contains(t, body, `"value":"a\u009b\u202eb"`)
}

func TestJunkIsReportedWhileAnotherPartitionIsBusy(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "junk")
	f.write("notes", 1, numbers(0, 50)...)
	instance := f.consumer("g", "json", "", true)
	f.must("POST", instance+"/assignments", asPlain, `{"partitions":[{"topic":"notes","partition":0},{"topic":"notes","partition":1}]}`)
	var got []string
	for {
		a := f.call("GET", instance+"/records?timeout=30000&max_bytes=1", asJSON, "")
		if a.status != http.StatusOK {
			f.refused(42203, a)
			break
		}
		got = append(got, values(parse[[]record](f, a.body))...)
	}
	require.Less(t, len(got), 50)
	rest, _ := f.poll(instance, func(rest []string, _ []refusal) bool { return len(got)+len(rest) >= 50 })
	require.Equal(t, numbers(0, 50), append(got, rest...))
}

func TestARecordWhoseSchemaIsDeniedWaitsAlone(t *testing.T) {
	f := start(t)
	first := parse[struct {
		ID int `json:"value_schema_id"`
	}](f, f.must("POST", "/topics/orders/partitions/1", asJSON, `{"records":[{"value":`+order("good")+`}]}`))
	// Another team's version has one more field, in which it is the same order.
	id := f.registerOrderWithNote()
	require.NotEqual(t, first.ID, id)
	withNote := fmt.Sprintf("\x00\x00\x00\x00%c%s\x00", id, f.stored("orders")[0].Value[5:])
	f.deniedID.Store(int64(id))
	f.write("orders", 0, withNote)

	instance := f.consumer("g", "json", "orders", true)
	got, errs := f.poll(instance, func(got []string, errs []refusal) bool { return len(got) > 0 && len(errs) > 0 })
	require.Len(t, got, 1)
	require.NotContains(t, got[0], "test_note")
	require.Equal(t, &record{Topic: "orders"}, errs[0].Position)
	require.Contains(t, errs[0].Message, "registry")

	r := f.refused(42205, f.call("POST", "/topics/orders", asAvro, fmt.Sprintf(`{"value_schema_id":%d,"records":[{"value":%s}]}`, id, order("o"))))
	require.Contains(t, r.Message, fmt.Sprint(id))

	f.deniedID.Store(0)
	got, _ = f.poll(instance, func(got []string, _ []refusal) bool { return len(got) > 0 })
	require.Contains(t, got[0], `"test_note"`)
}

func TestARecordTooLargeToReadIsNeitherSentNorSkipped(t *testing.T) {
	f := start(t)
	client := testenv.Client(t, f.kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(2*kafkaclient.MaxReadBytes), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	huge := &kgo.Record{Topic: f.kafka.Name("notes"), Value: make([]byte, kafkaclient.MaxReadBytes+1)}
	require.NoError(t, client.ProduceSync(t.Context(), huge).FirstErr())
	f.write("notes", 0, "1")

	instance := f.consumer("g", "binary", "", true)
	f.must("POST", instance+"/assignments", asPlain, notes0)
	r := f.refused(42203, f.call("GET", instance+"/records?timeout=30000", asBinary, ""))
	require.Equal(t, &record{Topic: "notes"}, r.Position)
	f.must("POST", instance+"/positions", asPlain, notes0At("1"))
	require.Equal(t, []string{quote([]byte("1"))}, values(f.fetchAtLeast(1, instance, "")))
}

func TestASubscriptionReadsAPartitionThatIsAddedLater(t *testing.T) {
	if !testenv.RealKafka() {
		require.Empty(t, os.Getenv("PAYONCE_TEST_REQUIRE_REAL"), "PAYONCE_TEST_BROKERS is not set")
		t.Skip("waits ten seconds for a consumer's next look at its topics, so it runs only with real parts")
	}
	f := start(t)
	f.write("notes", 0, "0")
	instance := f.subscribed("g", `,"auto.offset.reset":"earliest"`)
	f.fetchAtLeast(1, instance, "")
	_, err := kadm.NewClient(testenv.Client(t, f.kafka)).UpdatePartitions(t.Context(), 3, f.kafka.Name("notes"))
	require.NoError(t, err)
	testenv.Eventually(t, "the new partition to be written", func() bool {
		return f.call("POST", "/topics/notes/partitions/2", asJSON, `{"records":[{"value":1}]}`).status == http.StatusOK
	})
	require.Equal(t, []string{"1"}, values(f.fetchAtLeast(1, instance, "")))
}

func TestMoreInstancesThanMayReadAheadMissNothing(t *testing.T) {
	f := start(t)
	var want []string
	for n := range 6 {
		want = append(want, quote(fmt.Sprint(n, strings.Repeat("x", 100_000))))
	}
	f.write("notes", 0, want...)
	got := map[string][]string{}
	for n := range 6 {
		instance := f.consumer(fmt.Sprint("g", n), "json", "", true)
		f.must("POST", instance+"/assignments", asPlain, notes0)
		got[instance] = values(f.fetchAtLeast(1, instance, "max_bytes=1"))
	}
	for instance, first := range got {
		require.Equal(t, want, append(first, values(f.fetchAtLeast(5, instance, "max_bytes=250000"))...))
	}
}

func TestAnInstanceStartsAgainOnATopicThatWasMadeAgain(t *testing.T) {
	f := start(t)
	f.write("notes", 0, numbers(0, 3)...)
	instance := f.consumer("g", "json", "", false)
	f.must("POST", instance+"/assignments", asPlain, notes0)
	f.fetchAtLeast(3, instance, "")
	testenv.Recreate(t, f.kafka, 2, "notes")
	f.write("notes", 0, "7")
	testenv.Eventually(t, "the new topic's record", func() bool {
		return strings.Contains(f.call("GET", instance+"/records", asJSON, "").body, `"value":7`)
	})
}

func TestStalledUploadsHoldNoPlace(t *testing.T) {
	f := start(t)
	for range 130 {
		f.stallUpload("/topics/notes")
	}
	f.must("POST", "/topics/notes", asJSON, `{"records":[{"value":1}]}`)
}

func TestBodiesThatGrowWhenParsedAreRefused(t *testing.T) {
	f := start(t)
	r := f.refused(422, f.call("POST", "/topics/notes", asJSON, `{"records":[{}`+strings.Repeat(",{}", 10_000)+`]}`))
	require.Contains(t, r.Message, "from 1 to 10000 records")
	f.must("POST", "/topics/notes", asJSON, `{"records":[{}`+strings.Repeat(",{}", 9_999)+`]}`)

	r = f.refused(413, f.call("POST", "/topics/orders", asJSON, `{"records":[{"value":[0`+strings.Repeat(",0", 100_000)+`]}]}`))
	require.Equal(t, new(0), r.Record)

	pattern := quote("notes|" + strings.Repeat("a{1000}", 100))
	r = f.refused(422, f.call("POST", f.byDefault("g", "")+"/subscription", asPlain, `{"topic_pattern":`+pattern+`}`))
	require.Contains(t, r.Message, "topic_pattern")
}
