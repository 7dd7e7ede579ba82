package limits

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

var (
	emptyRecords = `{"records":[{}` + strings.Repeat(",{}", 349_000) + `]}`
	// wideRecord has as many JSON tokens as a record may, and spaces up to a megabyte.
	wideRecord = `{"records":[{"value":[{}` + strings.Repeat(`,{"":0}`+strings.Repeat(" ", 34), 24_990) + `]}]}`
)

// floodGateway sends 64 bodies at once, none of which may be written. Those that find no room may be dropped.
func floodGateway(b *testing.B, gateway *rig.Process, body string) {
	statuses := atOnce(64, http.MethodPost, gateway.URL()+"/topics/orders", body, httpGatewayJSON)
	assert.Positive(b, statuses[http.StatusUnprocessableEntity], statuses)
	for status := range statuses {
		assert.Contains(b, []int{http.StatusUnprocessableEntity, http.StatusServiceUnavailable, 0}, status)
	}
}

func requireGatewayWrites(b *testing.B, gateway *rig.Process) {
	answer := rig.Call(b, http.MethodPost, gateway.URL()+"/topics/orders", httpGatewayBody, httpGatewayJSON, "Connection: close")
	require.Equal(b, http.StatusOK, answer.Status, answer.Body)
	requireHealthy(b, gateway)
}

func BenchmarkGatewayBodies(b *testing.B) {
	pipeline := rig.Prepare(b)
	for name, body := range map[string]string{"EmptyRecords": emptyRecords, "WideRecord": wideRecord} {
		b.Run(name, func(b *testing.B) {
			gateway := pipeline.For(b).Exec("gateway").Cap().AwaitReady()
			for b.Loop() {
				floodGateway(b, gateway, body)
				began := time.Now()
				require.Equal(b, http.StatusUnprocessableEntity, rig.Call(b, http.MethodPost, gateway.URL()+"/topics/orders", body, httpGatewayJSON).Status)
				b.ReportMetric(time.Since(began).Seconds()*1000, "refusal-ms")
				requireGatewayWrites(b, gateway)
			}
			rig.ReportMemory(b, gateway)
		})
	}
	b.Run("Stalled", func(b *testing.B) {
		gateway := pipeline.For(b).Exec("gateway").Cap().AwaitReady()
		for b.Loop() {
			hangUp := stall(b, gateway, 130, almostWhole("/topics/orders", 1<<20, httpGatewayJSON))
			requireGatewayWrites(b, gateway)
			hangUp()
		}
		rig.ReportMemory(b, gateway)
	})
}

// Every instance that may exist fetches the largest answers, while uploads fill the rest.
func BenchmarkGatewayAtEveryLimit(b *testing.B) {
	pipeline := rig.Prepare(b)
	for name, load := range map[string]struct{ records, bytes int }{"TinyRecords": {200_000, 1}, "LargeRecords": {20, 900_000}} {
		b.Run(name, func(b *testing.B) {
			testenv.Topics(b, pipeline.Kafka, 2, name)
			records, value := make([]*kgo.Record, load.records), make([]byte, load.bytes)
			for i := range records {
				records[i] = &kgo.Record{Topic: pipeline.Kafka.Name(name), Value: value}
			}
			testenv.Produce(b, pipeline.Kafka, records...)
			gateway := pipeline.For(b).Exec("gateway", "--gateway-read="+name).Cap().AwaitReady()
			var instances []string
			for n := range 64 {
				created := rig.Call(b, http.MethodPost, fmt.Sprint(gateway.URL(), "/consumers/g", n), `{"auto.offset.reset":"earliest"}`)
				instance := rig.Decode[map[string]string](b, created)["base_uri"]
				require.Equal(b, http.StatusNoContent, rig.Call(b, http.MethodPost, instance+"/subscription", `{"topics":["`+name+`"]}`).Status)
				instances = append(instances, instance)
			}
			require.Equal(b, http.StatusTooManyRequests, rig.Call(b, http.MethodPost, gateway.URL()+"/consumers/g", "").Status)

			for b.Loop() {
				stall(b, gateway, 64, almostWhole("/topics/orders", 1<<20, httpGatewayJSON))
				var callers sync.WaitGroup
				for _, instance := range instances {
					callers.Go(func() {
						full := 0
						for tries := 0; tries < 10 && full < 2; tries++ {
							if answer, err := rig.Try(http.MethodGet, instance+"/records?timeout=30000", ""); err == nil && len(answer.Body) > 100_000 {
								full++
							}
						}
						assert.Equal(b, 2, full)
					})
				}
				floodGateway(b, gateway, wideRecord)
				callers.Wait()
				requireGatewayWrites(b, gateway)
			}
			rig.ReportMemory(b, gateway)
		})
	}
}
