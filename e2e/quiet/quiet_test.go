// Package quiet tests what follows a week without orders, after which Kafka has forgotten every
// transactional id. It starts a broker of its own that forgets them within seconds.
package quiet

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const forgetful = `transactional.id.expiration.ms=3000
transaction.remove.expired.transaction.cleanup.interval.ms=500
producer.id.expiration.ms=3000
producer.id.expiration.check.interval.ms=500
`

func TestOrdersFlowAfterKafkaHasForgottenEveryProducer(t *testing.T) {
	broker, _ := rig.StartOwnKafka(t, "the embedded broker forgets no transactional id", forgetful)
	t.Setenv("PAYONCE_TEST_BROKERS", broker)
	p := rig.Start(t)
	gateway := p.Exec("gateway").AwaitReady()
	admin := kadm.NewClient(testenv.Client(t, p.Kafka))

	for round := range 2 {
		if round > 0 {
			testenv.Eventually(t, "Kafka to forget every transactional id", func() bool {
				known, err := admin.ListTransactions(t.Context(), nil, nil)
				return err == nil && len(known) == 0
			})
		}
		answer := rig.Call(t, http.MethodPost, gateway.URL()+"/topics/orders", fmt.Sprintf(`{"records":[{"value":{"order_id":"quiet-%d",`+
			`"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa","created_at":1767225600000}}]}`, round),
			"Content-Type: application/vnd.kafka.json.v2+json")
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)

		// This one passes both outbox relays and the payment service's transactions.
		order := p.Place("pm_card_visa")
		testenv.Eventually(t, "the order to be paid", func() bool { return p.Status(order) == "paid" })
		testenv.Eventually(t, "a result for each order", func() bool {
			return len(testenv.ReadAll(t, p.Kafka, p.Kafka.Name("payments"))) >= 2*(round+1)
		})
	}
	require.Len(t, testenv.ReadAll(t, p.Kafka, p.Kafka.Name("orders")), 4)
	require.Len(t, testenv.ReadAll(t, p.Kafka, p.Kafka.Name("payments")), 4)
}
