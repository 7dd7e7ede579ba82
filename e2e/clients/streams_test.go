package clients

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

func TestKafkaStreamsTotalsEqualTheProvidersAfterAKill(t *testing.T) {
	t.Parallel()
	need(t, "java", "mvn")
	classPath := streamsClassPath(t)
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	p.AwaitReady()
	testenv.Topics(t, p.Kafka, 1, "paid-totals")

	startJob := func() (kill func()) {
		job, err := child.Start(child.Command{Program: "java", Args: []string{
			"-Xmx192m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"-cp", classPath, "PaidTotals", strings.Join(p.Kafka.Brokers, ","), p.Registry, t.TempDir(), p.Kafka.Prefix,
		}})
		require.NoError(t, err)
		kill = sync.OnceFunc(func() {
			job.Kill()
			t.Log(job.Output())
			require.Contains(t, job.Wait().String(), "killed", "the job ended by itself")
		})
		t.Cleanup(kill)
		return kill
	}
	var orders []*rig.Order
	// In these currencies, the provider's unit is the minor unit.
	pay := func(paymentMethod string) {
		var batch []*rig.Order
		for _, currency := range []string{"USD", "EUR", "JPY"} {
			order := rig.Foreign(paymentMethod)
			order.Currency = currency
			batch = append(batch, order)
		}
		p.Write(int32(len(orders)%rig.Partitions), batch...)
		p.AwaitResults(batch...)
		orders = append(orders, batch...)
	}
	totals := func() map[string]string {
		newest := map[string]string{}
		for _, record := range testenv.ReadAll(t, p.Kafka, p.Kafka.Name("paid-totals")) {
			newest[string(record.Key)] = string(record.Value)
		}
		return newest
	}

	kill := startJob()
	pay("pm_card_visa_chargeDeclined")
	pay(check.Healthy)
	testenv.Eventually(t, "the first totals", func() bool { return len(totals()) == 3 })
	partly := p.PlaceWith(check.Healthy, rig.Manual)
	p.AwaitPhase(partly, "authorized")
	p.Capture(partly, 700)
	p.AwaitResults(partly)

	// The job commits every 100 ms, so it dies with these read and some of them uncommitted.
	for range 10 {
		pay(check.Healthy)
	}
	kill()
	pay(check.Healthy)
	startJob() // with an empty state folder
	pay(check.Healthy)

	sums := map[string]int64{}
	for _, charges := range p.Charges() {
		for _, charge := range charges {
			sums[strings.ToUpper(charge.Currency)] += charge.Amount
		}
	}
	want := map[string]string{}
	for currency, sum := range sums {
		want[currency] = strconv.FormatInt(sum, 10)
	}
	require.Len(t, want, 3)

	// Every amount is different, so totals that count a payment twice never pass through these.
	var got map[string]string
	defer func() { t.Log("the job's totals:", got, "the provider's:", want) }()
	testenv.Eventually(t, "the job's totals to equal the provider's", func() bool {
		got = totals()
		return maps.Equal(got, want)
	})
}
