package rig

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

// UseBinary makes every test run the binary at path, in place of a new build. Call it before any test starts.
func UseBinary(path string) { build = func() (string, error) { return path, nil } }

// Attach is a pipeline on parts that are running already and may hold data. It starts no process.
// Calls go straight to the mock provider, so no trap can hold them.
func Attach(t testing.TB, cluster kafka.Config, registry, database, mock string, settings ...string) *Pipeline {
	t.Helper()
	client := testenv.Client(t, cluster)
	return &Pipeline{
		Kafka: cluster, Registry: registry, Database: database, Provider: &Provider{URL: mock, t: t, mock: mock},
		t: t, witness: newWitness(t, cluster), client: client, admin: kadm.NewClient(client),
		Env: append([]string{
			"PAYONCE_BROKERS=" + strings.Join(cluster.Brokers, ","),
			"PAYONCE_TOPIC_PREFIX=" + cluster.Prefix,
			"PAYONCE_REGISTRY=" + registry,
			"PAYONCE_DATABASE=" + database,
			"PAYONCE_PROVIDER_URL=" + mock,
		}, settings...),
	}
}

// AsForeign marks an order as another producer's, which the order API does not know.
func (o *Order) AsForeign() *Order {
	o.foreign = true
	return o
}
