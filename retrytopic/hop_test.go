package retrytopic

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/text"
	"example.com/payonce/txkafka"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	os.Exit(m.Run())
}

var (
	noon           = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	retry0, retry1 = Step{Topic: "retry-0", Delay: 10 * time.Second}, Step{Topic: "retry-1", Delay: time.Minute}
	testChain      = Chain{Source: "orders", Retries: []Step{retry0, retry1}, DeadLetters: "dlq"}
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
		out := testChain.hop(&kgo.Record{Topic: "retry-0"}, c.err, "", noon)
		require.Equal(t, c.topic, out.Topic)
		require.Equal(t, c.cause, ParseHeaders(out.Headers).Cause)
		require.Nil(t, out.Key)
		require.Nil(t, out.Value)
	}
}

// Topics hold these headers, so they must read the same for ever.
func TestHeadersOfAHop(t *testing.T) {
	in := &kgo.Record{Topic: "retry-0", Partition: 3, Offset: 7, Headers: []kgo.RecordHeader{header("theirs", "\x00\xff"), header("traceparent", "old")}}
	out := testChain.hop(in, Retry("timeout", errors.New("no\nanswer")), "new", noon)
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
		header("_watermill_message_uuid", "retry-0/3/7"),
	}, out.Headers)
	require.Equal(t, RetryHeaders{
		Attempts: 1, DueAt: noon.Add(time.Minute + time.Millisecond), Cause: "timeout", Error: `no\nanswer`,
		Origin: "retry-0/3/7", History: []Failure{{"retry-0", noon, "timeout"}},
	}, ParseHeaders(out.Headers))
}

func TestSizeStaysFlatOver300Rounds(t *testing.T) {
	record := &kgo.Record{Topic: "retry-0", Key: []byte("k"), Value: []byte("v")}
	var sizeAt100 int
	for round := 1; round <= 300; round++ {
		record.Topic = "retry-0"
		record = testChain.hop(record, errors.New(strings.Repeat("long ", 1000)), "", noon)
		record.Headers = ReplayHeaders(record.Headers)
		if round == 100 {
			sizeAt100 = kafkaclient.RecordSize(record)
		}
	}
	require.Equal(t, sizeAt100, kafkaclient.RecordSize(record))
	require.Less(t, sizeAt100, 2000)
	past := ParseHeaders(record.Headers)
	require.Equal(t, []int{300, 300, maxHistory}, []int{past.Attempts, past.Replays, len(past.History)})
}

func TestARecordTooLargeToCopyLeavesADeadLetterThatPointsAtIt(t *testing.T) {
	in := &kgo.Record{Topic: "orders", Offset: 9, Key: []byte("k"), Value: make([]byte, kafkaclient.MaxRecordBytes)}
	out := testChain.hop(in, errors.New("why"), "", noon)
	letters, err := testChain.Fallbacks(t.Context(), out, kerr.MessageTooLarge)
	require.NoError(t, err)
	require.Len(t, letters[0].Value, keptWhenCut)
	require.Less(t, kafkaclient.RecordSize(letters[len(letters)-1]), 4<<10)
	for _, letter := range letters {
		past := ParseHeaders(letter.Headers)
		require.Equal(t, []any{"dlq", CauseTooLarge, "orders/0/9", 1}, []any{letter.Topic, past.Cause, past.Origin, past.Attempts})
		require.Equal(t, "orders/0/9", string(Header(letter.Headers, txkafka.UUIDHeader)))
	}
}

func TestALeftoverTopicGetsNothingAndFeedsTheDeadLetters(t *testing.T) {
	chain := testChain.WithLeftovers([]string{"retry-2", "retry-3"})
	for n, last := range []bool{false, true, true, true} {
		require.Equal(t, last, chain.LastTry(fmt.Sprint("retry-", n)), n)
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
		out := testChain.hop(&kgo.Record{Topic: "retry-0"}, errors.New("why"), "", failed)
		out.Timestamp = written.Truncate(time.Millisecond)

		due := retry1.dueAt(out, after(written, "read"))
		require.WithinRange(t, due, failed.Add(time.Minute), failed.Add(time.Minute+time.Millisecond))
	})
}

func TestADueTimeIsBoundedByTheTopicsDelay(t *testing.T) {
	for _, due := range []string{"", "soon", "-1", "2999-01-01T00:00:00Z", "\x00\xff"} {
		for _, written := range []time.Time{noon, noon.AddDate(50, 0, 0)} {
			record := &kgo.Record{Timestamp: written, Headers: []kgo.RecordHeader{header(dueHeader, due)}}
			require.Equal(t, noon.Add(10*time.Second), retry0.dueAt(record, noon), "%q", due)
		}
	}
	replayed := &kgo.Record{Timestamp: noon, Headers: ReplayHeaders(nil)}
	require.True(t, retry0.dueAt(replayed, noon).Before(noon))
}

func FuzzHeaders(f *testing.F) {
	f.Add("3", "2030-01-01T12:00:00Z", "timeout", "2030-01-01T12:00:00.000Z orders timeout,,x y z")
	f.Add("2147483647", "0000-01-01T00:00:00+23:59", "a b,\x00\xff", "9999-12-31T23:59:59-01:00 t c")
	f.Fuzz(func(t *testing.T, count, due, words, history string) {
		in := &kgo.Record{Topic: "retry-0", Timestamp: noon, Headers: []kgo.RecordHeader{
			header(attemptsHeader, count), header(replaysHeader, count), header(dueHeader, due), header(causeHeader, words),
			header(errorHeader, words), header(originHeader, words), header(historyHeader, history),
		}}
		past := ParseHeaders(in.Headers)
		require.Equal(t, past, ParseHeaders(past.Apply(nil)))
		require.False(t, retry0.dueAt(in, noon).After(noon.Add(retry0.Delay)))

		out := testChain.hop(in, Retry(words, errors.New(words)), "", noon)
		require.Less(t, kafkaclient.RecordSize(out), 8<<10)
		require.Positive(t, ParseHeaders(out.Headers).Attempts)
		require.Positive(t, ParseHeaders(ReplayHeaders(out.Headers)).Replays)
		for _, h := range out.Headers {
			require.NoError(t, text.Check(string(h.Value), 8<<10))
		}
	})
}
