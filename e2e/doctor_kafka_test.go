package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/testenv"
)

// startOwnPart starts a Kafka or a PostgreSQL of the test's own. It returns its port, and a way to run scripts/parts.sh on it.
func startOwnPart(t *testing.T, part string, settings ...string) (port int, parts func(args ...string)) {
	testenv.Eventually(t, "nine free ports", func() bool {
		port = 12_000 + rand.IntN(3_000)
		for n := range 9 {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+n)); err != nil || listener.Close() != nil {
				return false
			}
		}
		return true
	})
	// Not t.TempDir: under root, PostgreSQL runs as another user, who must be able to get in.
	dir, err := os.MkdirTemp("", "payonce-doctor-")
	require.NoError(t, err)
	env := slices.Concat(os.Environ(), []string{
		"PARTS_DIR=" + dir, "PARTS_BROKERS=1", "PARTS_ADVERTISED_PORT=", fmt.Sprint("PARTS_KAFKA_PORT=", port), fmt.Sprint("PARTS_POSTGRES_PORT=", port),
	}, settings)
	const script = "../scripts/parts.sh"
	parts = func(args ...string) {
		cmd := exec.Command(script, args...)
		cmd.Env = env
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	// This shell cleans up when its input closes, which also happens if go test is interrupted.
	janitor := exec.Command("bash", "-c", "trap '' INT TERM; read -r; "+script+" clean")
	janitor.Env = env
	input, err := janitor.StdinPipe()
	require.NoError(t, errors.Join(err, janitor.Start()))
	t.Cleanup(func() { assert.NoError(t, errors.Join(input.Close(), janitor.Wait())) })
	parts("start", part)
	return port, parts
}

const unfitBroker = `
listener.security.protocol.map=CLIENT:SASL_PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
listener.name.client.sasl.enabled.mechanisms=PLAIN
listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
  user_admin="test" user_regular="test" user_onlooker="test";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
group.min.session.timeout.ms=10000
group.max.session.timeout.ms=60000
transaction.max.timeout.ms=5000
transaction.abort.timed.out.transaction.cleanup.interval.ms=10000
offsets.retention.minutes=10080
transaction.state.log.replication.factor=3
`

func TestDoctorOnAKafkaWithWrongSettingsAndFewRights(t *testing.T) {
	t.Parallel()
	if !testenv.RealKafka() {
		require.Empty(t, os.Getenv("PAYONCE_TEST_REQUIRE_REAL"), "PAYONCE_TEST_BROKERS is not set")
		t.Skip("needs Apache Kafka and its authorizer: set PAYONCE_TEST_BROKERS")
	}
	settings := filepath.Join(t.TempDir(), "broker.properties")
	require.NoError(t, os.WriteFile(settings, []byte(unfitBroker), 0o600))
	port, _ := startOwnPart(t, "kafka", "PARTS_KAFKA_SETTINGS="+settings, "PARTS_KAFKA_FEATURE=transaction.version=0")
	broker := fmt.Sprint("127.0.0.1:", port)
	owner := kafka.Config{Brokers: []string{broker}, Prefix: "shop.", Security: kafka.Security{SASL: "PLAIN", Username: "admin", Password: "test"}}
	ctx, admin := t.Context(), kadm.NewClient(testenv.Client(t, owner))
	as := func(user string, flags ...string) diagnosis {
		return doctor(t, nil, append(flags, "--brokers="+broker, "--topic-prefix=shop.", "--kafka-sasl=PLAIN", "--kafka-username="+user, "--kafka-password=test")...)
	}

	d := as("admin")
	d.finds("kafka-release", preflight.OK, "has the rights to repair")
	d.finds("transaction-version", preflight.Warned, "transaction.version is 0", "kafka-features.sh")
	d.finds("session-timeout", preflight.Failed, "raise it, or lower group.min.session.timeout.ms")
	d.finds("transaction-timeout", preflight.Failed, "lower it, or raise transaction.max.timeout.ms")
	d.finds("abort-interval", preflight.Warned, "10s longer")
	d.finds("offsets-retention", preflight.Warned, "7 days")
	d.finds("internal-topics", preflight.Failed, "Kafka cannot make __transaction_state")
	as("admin", "--session-timeout=2m").finds("session-timeout", preflight.Failed, "group.max.session.timeout.ms")
	d = as("admin", "--session-timeout=10s", "--transaction-timeout=5s")
	d.finds("session-timeout", preflight.OK)
	d.finds("transaction-timeout", preflight.OK)

	allow := func(user string) *kadm.ACLBuilder {
		return kadm.NewACLs().Allow("User:" + user).ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	for _, rule := range []*kadm.ACLBuilder{
		allow("regular").Topics("shop.").Groups("shop.").Operations(kadm.OpRead),
		allow("regular").Topics("shop.").TransactionalIDs("shop.").Operations(kadm.OpWrite),
		allow("onlooker").Topics("shop.").Groups("shop.order").TransactionalIDs("shop.").Operations(kadm.OpDescribe),
	} {
		created, err := admin.CreateACLs(ctx, rule)
		require.NoError(t, err)
		for _, result := range created {
			require.NoError(t, result.Err)
		}
	}
	testenv.AwaitConfigs(t, owner)
	requireRights := func() {
		d := as("regular")
		for _, name := range []string{"topic-rights", "group-rights", "transaction-rights"} {
			d.finds(name, preflight.OK)
		}
		for _, name := range []string{"session-timeout", "transaction-timeout", "abort-interval", "offsets-retention", "internal-topics"} {
			d.finds(name, preflight.Unknown, "grant Describe")
		}
		d.finds("kafka-release", preflight.Warned, "KAFKA-20734", "Alter on the cluster")

		d = as("onlooker", "--services=order")
		d.finds("topic-rights", preflight.Failed, "Read on the topics shop.orders", "Write on the topics shop.orders")
		d.finds("group-rights", preflight.Failed, "Read on the groups shop.order-events", "Describe on the groups shop.payment,")
		d.finds("transaction-rights", preflight.Failed, "shop.order-status-*", "shop.order_outbox-relay")
		assert.NotContains(t, d.results["topic-rights"].Detail, "payment-dlq")
	}
	requireRights()

	// Asking for a coordinator would have made Kafka create its offsets topic. AwaitConfigs makes topics of its own.
	testenv.AwaitConfigs(t, owner)
	topics, err := admin.ListTopicsWithInternal(ctx)
	require.NoError(t, err)
	require.Empty(t, slices.DeleteFunc(topics.Names(), func(name string) bool { return strings.HasPrefix(name, "shop.test") }))

	require.NoError(t, kafka.EnsureTopics(ctx, owner, kafka.Layout{Partitions: 1}, kafka.PipelineTopics(2)...))
	testenv.Eventually(t, "a coordinator", func() bool {
		described, err := admin.DescribeGroups(ctx, "any")
		return err == nil && !kerr.IsRetriable(described["any"].Err)
	})
	requireRights()
	as("regular").finds("topic-settings", preflight.Unknown, "grant DescribeConfigs")
	groups, err := admin.ListGroups(ctx)
	require.NoError(t, err)
	require.Empty(t, groups)

	_, err = admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, "shop.orders")
	require.NoError(t, err)
	testenv.AwaitConfigs(t, owner)
	d = as("admin")
	d.finds("topic-settings", preflight.Failed, "shop.orders is compacted")
	d.finds("topic-replicas", preflight.Warned, "the cluster has 1 running")
}

func startFakeCluster(t *testing.T, opts ...kfake.Opt) (*kfake.Cluster, string) {
	cluster, err := kfake.NewCluster(opts...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, "--brokers=" + strings.Join(cluster.ListenAddrs(), ",")
}

// Three real brokers of another release would take three more JVMs.
func TestDoctorCountsReplicasAndTellsReleasesApart(t *testing.T) {
	t.Parallel()
	cluster, brokers := startFakeCluster(t, kfake.NumBrokers(3), kfake.MaxVersions(kversion.V4_2_0()))
	cfg := kafka.Config{Brokers: cluster.ListenAddrs()}
	create := func(layout kafka.Layout, names ...string) {
		for _, name := range names {
			layout.Partitions = 1
			require.NoError(t, kafka.EnsureTopics(t.Context(), cfg, layout, kafka.Topic{Name: name}))
		}
	}
	create(kafka.Layout{}, kafka.OrdersTopic)
	d := doctor(t, nil, brokers)
	d.finds("kafka-release", preflight.OK, "4.2")
	d.finds("topic-replicas", preflight.OK)

	create(kafka.Layout{ReplicationFactor: 1}, kafka.PaymentsTopic, kafka.OffsetsTopic)
	create(kafka.Layout{MinInSyncReplicas: 1}, kafka.TransactionsTopic)
	d = doctor(t, nil, brokers)
	d.finds("topic-replicas", preflight.Warned, "payments: a partition has fewer than 3 replicas")
	d.finds("internal-topics", preflight.Warned, "__consumer_offsets has a replication factor of 1", "__transaction_state may be on one broker only")

	_, brokers = startFakeCluster(t, kfake.NumBrokers(1), kfake.MaxVersions(kversion.V3_6_0()))
	doctor(t, nil, brokers).finds("kafka", preflight.Failed, "3.7 or later")
}

// requireRightsAskedFor keeps doctor's lists true: a user with no rights must be told of every group
// and transactional id that a pipeline has used. state is from everything.
func requireRightsAskedFor(t *testing.T, state map[string]any, prefix string) {
	_, brokers := startFakeCluster(t, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "nobody", "test"))
	d := doctor(t, nil, brokers, "--topic-prefix="+prefix, "--kafka-sasl=PLAIN", "--kafka-username=nobody", "--kafka-password=test")
	for kind, check := range map[string]string{"topic ": "topic-rights", "group ": "group-rights", "transactional id ": "transaction-rights"} {
		asked := strings.FieldsFunc(d.results[check].Detail, func(r rune) bool { return strings.ContainsRune(" ,;", r) })
		var used int
		for key := range state {
			if name, ok := strings.CutPrefix(key, kind); ok {
				used++
				assert.Contains(t, asked, regexp.MustCompile(`-[A-Z2-7]{12}$`).ReplaceAllString(name, "-*"), "add it to cmd/payonce/needs.go")
			}
		}
		require.Positive(t, used, kind)
	}
}
