package retrytopic

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	os.Exit(m.Run())
}

var (
	noon       = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	testPolicy = policy{here: Step{Topic: "retry-0", Delay: 10 * time.Second}, next: Step{Topic: "retry-1", Delay: time.Minute}, deadLetters: "dlq"}
)

func header(key, value string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: []byte(value)}
}

func TestTheErrorPicksTheTopic(t *testing.T) {
	cause := errors.New("why")
	for _, c := range []struct {
		err          error
		topic, cause string
	}{
		{Retry("timeout", cause), "retry-1", "timeout"},
		{cause, "retry-1", CauseError},
		{fmt.Errorf("wrapped: %w", DeadLetter("undecodable", cause)), "dlq", "undecodable"},
	} {
		out, _ := testPolicy.hop(&kgo.Record{Topic: "retry-0"}, c.err, "", noon)
		require.Equal(t, c.topic, out.Topic)
		require.Equal(t, c.cause, TrailOf(out.Headers).Cause)
		require.Nil(t, out.Key)
		require.Nil(t, out.Value)
	}
}

// Topics hold these headers, so they must read the same for ever.
func TestHeadersOfAHop(t *testing.T) {
	in := &kgo.Record{Topic: "retry-0", Partition: 3, Offset: 7, Headers: []kgo.RecordHeader{header("theirs", "\x00\xff"), header("traceparent", "old")}}
	out, _ := testPolicy.hop(in, Retry("timeout", errors.New("no\nanswer")), "new", noon)
	require.Equal(t, []kgo.RecordHeader{
		header("theirs", "\x00\xff"),
		header("payonce-attempts", "1"),
		header("payonce-replays", "0"),
		header("payonce-due-at", "2030-01-01T12:01:00.001Z"),
		header("payonce-cause", "timeout"),
		header("payonce-error", `no\nanswer`),
		header("payonce-origin", "retry-0/3/7"),
		header("payonce-history", "2030-01-01T12:00:00.000Z retry-0 timeout"),
		header("traceparent", "new"),
	}, out.Headers)
	require.Equal(t, Trail{
		Attempts: 1, DueAt: noon.Add(time.Minute + time.Millisecond), Cause: "timeout", Error: `no\nanswer`,
		Origin: "retry-0/3/7", History: []Failure{{"retry-0", noon, "timeout"}},
	}, TrailOf(out.Headers))
}

func TestSizeStaysFlatOver300Rounds(t *testing.T) {
	record := &kgo.Record{Topic: "retry-0", Key: []byte("k"), Value: []byte("v")}
	var sizeAt100 int
	for round := 1; round <= 300; round++ {
		record, _ = testPolicy.hop(record, errors.New(strings.Repeat("long ", 1000)), "", noon)
		record.Headers = ReplayHeaders(record.Headers)
		if round == 100 {
			sizeAt100 = kafka.RecordSize(record)
		}
	}
	require.Equal(t, sizeAt100, kafka.RecordSize(record))
	require.Less(t, sizeAt100, 2000)
	trail := TrailOf(record.Headers)
	require.Equal(t, []int{300, 300, maxHistory}, []int{trail.Attempts, trail.Replays, len(trail.History)})
}

func TestARecordTooLargeToCopyLeavesADeadLetterThatPointsAtIt(t *testing.T) {
	in := &kgo.Record{Topic: "orders", Offset: 9, Key: []byte("k"), Value: make([]byte, kafka.MaxRecordBytes)}
	out, _ := testPolicy.hop(in, errors.New("why"), "", noon)
	c := &Consumer{policy: testPolicy, log: slog.New(slog.DiscardHandler), hops: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "hops"}, []string{"to", "cause"})}
	letters, err := c.fallbacks(t.Context(), out, kerr.MessageTooLarge)
	require.NoError(t, err)
	require.Len(t, letters[0].Value, keptWhenCut)
	require.Less(t, kafka.RecordSize(letters[len(letters)-1]), kafka.MinBatchBytes)
	for _, letter := range letters {
		trail := TrailOf(letter.Headers)
		require.Equal(t, []any{"dlq", CauseTooLarge, "orders/0/9", 1}, []any{letter.Topic, trail.Cause, trail.Origin, trail.Attempts})
	}
}

func TestALeftoverTopicGetsNothingAndFeedsTheDeadLetters(t *testing.T) {
	chain := PaymentChain([]time.Duration{time.Second, time.Minute}).WithLeftovers([]string{kafka.RetryTopic(2), kafka.RetryTopic(3)})
	for n, last := range []bool{false, true, true, true} {
		require.Equal(t, last, chain.LastTry(kafka.RetryTopic(n)), n)
	}
	require.False(t, chain.LastTry(chain.Source))
	require.Equal(t, time.Minute, chain.Retries[3].Delay)
}

func TestARetryIsNeverDueEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		after := func(from time.Time, label string) time.Time {
			return from.Add(time.Duration(rapid.Int64Range(0, int64(time.Second)).Draw(t, label)))
		}
		failed := after(noon, "failed")
		written := after(failed, "written")
		out, _ := testPolicy.hop(&kgo.Record{}, errors.New("why"), "", failed)
		out.Timestamp = written.Truncate(time.Millisecond)

		due := policy{here: testPolicy.next}.dueAt(out, after(written, "read"))
		require.WithinRange(t, due, failed.Add(time.Minute), failed.Add(time.Minute+time.Millisecond))
	})
}

func TestADueTimeIsBoundedByTheTopicsDelay(t *testing.T) {
	for _, due := range []string{"", "soon", "-1", "2999-01-01T00:00:00Z", "\x00\xff"} {
		for _, written := range []time.Time{noon, noon.AddDate(50, 0, 0)} {
			record := &kgo.Record{Timestamp: written, Headers: []kgo.RecordHeader{header(dueHeader, due)}}
			require.Equal(t, noon.Add(10*time.Second), testPolicy.dueAt(record, noon), "%q", due)
		}
	}
	replayed := &kgo.Record{Timestamp: noon, Headers: ReplayHeaders(nil)}
	require.True(t, testPolicy.dueAt(replayed, noon).Before(noon))
}

func FuzzHeaders(f *testing.F) {
	f.Add("3", "2030-01-01T12:00:00Z", "timeout", "2030-01-01T12:00:00.000Z orders timeout,,x y z")
	f.Add("2147483647", "0000-01-01T00:00:00+23:59", "a b,\x00\xff", "9999-12-31T23:59:59-01:00 t c")
	f.Fuzz(func(t *testing.T, count, due, words, history string) {
		in := &kgo.Record{Topic: "retry-0", Timestamp: noon, Headers: []kgo.RecordHeader{
			header(attemptsHeader, count), header(replaysHeader, count), header(dueHeader, due), header(causeHeader, words),
			header(errorHeader, words), header(originHeader, words), header(historyHeader, history),
		}}
		trail := TrailOf(in.Headers)
		require.Equal(t, trail, TrailOf(trail.replace(nil)))
		require.False(t, testPolicy.dueAt(in, noon).After(noon.Add(testPolicy.here.Delay)))

		out, _ := testPolicy.hop(in, Retry(words, errors.New(words)), "", noon)
		require.Less(t, kafka.RecordSize(out), 8<<10)
		require.Positive(t, TrailOf(out.Headers).Attempts)
		require.Positive(t, TrailOf(ReplayHeaders(out.Headers)).Replays)
		for _, h := range out.Headers {
			require.NoError(t, text.Check(string(h.Value), 8<<10))
		}
	})
}
