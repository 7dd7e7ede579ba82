package deadletter

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
)

// BenchmarkQueries answers from a store of 100,000 letters: when all are open, and when a job has sent half of them.
// It fails if a route takes 300 ms.
func BenchmarkQueries(b *testing.B) {
	const size = 100_000
	r := newStoreRig(b)
	in := r.instance()
	records := make([]*kgo.Record, size)
	for i := range records {
		about := order(fmt.Sprint("o", i))
		about.Currency, about.InDoubt = []string{"USD", "EUR", "JPY"}[i%3], i%7 == 0
		records[i] = r.dead(fmt.Sprint("cause", i%5), about)
		records[i].Timestamp = time.Now().Add(-time.Duration(size-i) * 10 * time.Second)
		records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: "payonce-error", Value: fmt.Appendf(nil, "%0150d", i)})
		if i%10 == 0 {
			records[i].Headers = withTurn(records[i].Headers, 1, int64(i))
		}
	}
	in.plant(records...)

	measure := func(name, method, path, body string) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if response := in.request(method, path, body); response.Code != http.StatusOK {
					b.Fatal(response.Body)
				}
			}
			require.Less(b, b.Elapsed()/time.Duration(b.N), 300*time.Millisecond)
		})
	}
	measureAll := func(when string) {
		require.NoError(b, r.db.Exec("ANALYZE dead_letters").Error) // as autovacuum does within a minute
		require.NoError(b, r.db.Exec("ANALYZE dead_letter_actions").Error)
		paths := []string{"?after=51", "/50000", "/jobs"}
		for _, state := range []string{stateOpen, stateReplayed, stateDiscarded, stateSettled, stateAny} {
			for _, f := range []string{"", "cause=cause1", "cause=none", "order_id=o7", "until=11d", "since=1s", "in_doubt=true", "job=1", "from_job=1"} {
				paths = append(paths, "?state="+state+"&"+f, "/summary?state="+state+"&"+f)
			}
		}
		for _, path := range paths {
			measure(when+"/"+path, http.MethodGet, "/v1/dead-letters"+path, "")
		}
		measure(when+"/activity", http.MethodGet, activityLog.Path, "")
		for _, action := range []string{actionReplay, actionDiscard} {
			for _, which := range []string{`"all":true`, `"all":true,"allow_old":true`, `"all":true,"limit":50000`, `"from_job":"1"`} {
				measure(when+"/dry run of "+action+" "+which, http.MethodPost, "/v1/dead-letters/"+action, `{"dry_run":true,`+which+`}`)
			}
		}
	}
	measureAll("all open")
	stop := background(b, in.runJobs)
	j := post[job](in, http.StatusAccepted, "/replay", `{"all":true,"allow_old":true,"limit":50000,"rate":10000}`)
	for done := int64(0); j.State == jobRunning; done = j.Done { // in stages, since each wait has a deadline
		j = in.awaitJob(j.ID, func(j job) bool { return j.Done > done || ended(j) })
	}
	stop()
	measureAll("after a job")
}

// BenchmarkIngest is the time from the topic to the store, for each letter, on 12 partitions.
func BenchmarkIngest(b *testing.B) {
	r := newRig(b, 12)
	testenv.Produce(b, r.kafka, r.orders(b.N)...)
	in := r.instance()
	b.ResetTimer()
	in.start()
	testenv.Eventually(b, "all letters", func() bool {
		var stored int64
		return r.db.Model(&letter{}).Count(&stored).Error == nil && stored == int64(b.N)
	})
}
