package deadletter

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
)

// BenchmarkQueries answers from a store of 50,000 open letters.
func BenchmarkQueries(b *testing.B) {
	r := newStoreRig(b)
	in := r.instance()
	records := make([]*kgo.Record, 50_000)
	for i := range records {
		about := order(fmt.Sprint("o", i))
		about.Currency, about.InDoubt = []string{"USD", "EUR", "JPY"}[i%3], i%7 == 0
		records[i] = r.dead(fmt.Sprint("cause", i%5), about)
		records[i].Timestamp = time.Now().Add(-time.Duration(len(records)-i) * 20 * time.Second)
		records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: "payonce-error", Value: fmt.Appendf(nil, "%0150d", i)})
	}
	in.plant(records...)

	for name, path := range map[string]string{
		"first page": "", "last page": "?after=51", "by cause": "?cause=cause1", "by order": "?order_id=o7",
		"by time": "?until=11d", "no match": "?since=1s", "any state": "?state=all&cause=none",
		"summary": "/summary", "summary of any state": "/summary?state=all",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if response := in.request(http.MethodGet, "/v1/dead-letters"+path, ""); response.Code != http.StatusOK {
					b.Fatal(response.Body)
				}
			}
		})
	}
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
