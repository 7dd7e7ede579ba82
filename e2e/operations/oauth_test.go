package operations

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

const tokenLife = 6 * time.Second

// With connections.max.reauth.ms set, a session ends when its token does, unless the client signs in again.
const oauthListener = `
listener.security.protocol.map=CLIENT:SASL_PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
listener.name.client.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.client.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
listener.name.client.oauthbearer.sasl.server.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
sasl.oauthbearer.jwks.endpoint.url=%[1]s/jwks
sasl.oauthbearer.expected.issuer=%[1]s
sasl.oauthbearer.expected.audience=%[2]s
sasl.oauthbearer.clock.skew.seconds=0
connections.max.reauth.ms=3600000
`

func TestOrdersArePaidWhileOAuthTokensExpire(t *testing.T) {
	t.Parallel()
	issuer := rig.StartIssuer(t, tokenLife)
	// The services use the guarded listener, and the test looks at the topics through the open one.
	guarded, open := rig.StartOwnKafka(t, "the embedded broker takes no tokens", fmt.Sprintf(oauthListener, issuer.URL, rig.TokenAudience),
		"JDK_JAVA_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+issuer.URL+"/jwks")
	requireOnlyGoodTokensPass(t, guarded, issuer)

	signIn := func(prefix string) []string {
		return []string{
			prefix + "BROKERS=" + guarded, prefix + "KAFKA_SASL=OAUTHBEARER", prefix + "KAFKA_OAUTH_TOKEN_URL=" + issuer.URL + "/token",
			prefix + "KAFKA_OAUTH_CLIENT_SECRET=" + rig.ClientSecret, prefix + "KAFKA_OAUTH_SCOPES=" + rig.TokenScope,
		}
	}
	mock := rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0")
	p := rig.Attach(t, kafka.Config{Brokers: []string{open}}, testenv.RegistryURL(t), testenv.DatabaseURL(t), mock.URL(),
		slices.Concat(signIn("PAYONCE_"), signIn("PAYONCE_LOGS_"), []string{
			"PAYONCE_LOGS_BROKERS=", "PAYONCE_LISTEN=127.0.0.1:0", "PAYONCE_PARTITIONS=1", "PAYONCE_RETRY_DELAYS=50ms",
			"PAYONCE_DATABASE_CONNECTIONS=2", "PAYONCE_LOG_LEVEL=debug",
		})...)
	run := func(command string, flags ...string) *rig.Process {
		return p.Exec(append([]string{command, "--kafka-oauth-client-id=" + command}, flags...)...)
	}
	setup := run("setup")
	require.Zero(t, setup.Wait(), setup.Output())
	p.Order, p.Payment, p.Retry = run("order", "--logs-brokers="+guarded, "--logs-kafka-oauth-client-id=logs"), run("payment"), run("retry")
	p.AwaitReady()

	// Sarama reads the dead letters, and franz-go does the rest.
	work := func(meanwhile func()) {
		healthy, broken := p.Place(check.Healthy), p.Place(check.Broken)
		meanwhile()
		p.RequirePaidOnce(healthy)
		p.AwaitLetter(broken)
	}
	work(func() {})
	requireSameConnectionsWork := holdConnections(t, guarded, issuer)
	firstTokens := len(issuer.Grants())
	issuer.AwaitExpiry()
	requireSameConnectionsWork()
	work(func() {})
	requireNewTokens(t, issuer.Grants()[firstTokens:])

	issuer.Down.Store(true)
	refused := run("setup")
	require.Equal(t, 1, refused.Wait())
	require.Equal(t, "payonce: no token for Kafka from --kafka-oauth-token-url: the issuer answered 503\n", refused.Output())
	issuer.AwaitExpiry()
	beforeOutage := len(issuer.Grants())
	work(func() {
		testenv.Eventually(t, "the services to miss the issuer", func() bool {
			return strings.Contains(p.Payment.Output(), "the issuer answered 503") && strings.Contains(p.Retry.Output(), "the dead-letter consumer")
		})
		issuer.Down.Store(false)
	})

	grants := issuer.Grants()
	requireNewTokens(t, grants[beforeOutage:])

	for _, process := range []*rig.Process{p.Order, p.Payment, p.Retry} {
		assert.NotContains(t, process.Output(), rig.ClientSecret)
		for _, grant := range grants {
			assert.NotContains(t, process.Output(), grant.Token)
		}
	}
	assert.NotEmpty(t, testenv.ReadAll(t, p.Kafka, "logs"))
}

func requireNewTokens(t *testing.T, grants []rig.Grant) {
	t.Helper()
	var clients []string
	for _, grant := range grants {
		clients = append(clients, grant.Client)
	}
	require.Subset(t, clients, []string{"order", "payment", "retry"})
}

func requireOnlyGoodTokensPass(t *testing.T, broker string, issuer *rig.Issuer) {
	signIn := func(token string) error {
		cluster := kafka.Config{Brokers: []string{broker}}
		return testenv.Client(t, cluster, kgo.RequestRetries(0), kgo.SASL(oauth.Auth{Token: token}.AsMechanism())).Ping(t.Context())
	}
	later := time.Now().Add(time.Hour)
	testenv.Eventually(t, "a good token to pass", func() bool { return signIn(issuer.Sign("test", rig.TokenAudience, later)) == nil })

	forger := rig.StartIssuer(t, tokenLife)
	forger.URL = issuer.URL
	for name, token := range map[string]string{
		"expired":          issuer.Sign("test", rig.TokenAudience, time.Now().Add(-time.Second)),
		"another audience": issuer.Sign("test", "others", later),
		"another key":      forger.Sign("test", rig.TokenAudience, later),
	} {
		require.ErrorIs(t, signIn(token), kerr.SaslAuthenticationFailed, name)
	}
}

type connectionCount struct{ atomic.Int32 }

func (c *connectionCount) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c.Add(1)
}

// holdConnections opens a connection with each client, and returns a check that both still work. The
// pipeline alone cannot show that they sign in again in place, since it would get by with new connections.
func holdConnections(t *testing.T, broker string, issuer *rig.Issuer) (requireBothWork func()) {
	cluster := kafka.Config{Brokers: []string{broker}, Security: kafka.Security{SASL: "OAUTHBEARER", OAuth: kafka.OAuth{
		TokenURL: issuer.URL + "/token", ClientID: "test", ClientSecret: rig.ClientSecret, Scopes: []string{rig.TokenScope},
	}}}
	var connections connectionCount
	franzConn := testenv.Client(t, cluster, kgo.WithHooks(&connections), kgo.ConnIdleTimeout(10*time.Minute)).SeedBrokers()[0]
	saramaConn := sarama.NewBroker(broker) // it never connects again by itself
	require.NoError(t, saramaConn.Open(cluster.Sarama()))
	t.Cleanup(func() { _ = saramaConn.Close() })

	requireBothWork = func() {
		_, err := franzConn.Request(t.Context(), kmsg.NewPtrMetadataRequest())
		require.NoError(t, err)
		require.EqualValues(t, 1, connections.Load())
		_, err = saramaConn.GetMetadata(sarama.NewMetadataRequest(sarama.V2_8_0_0, nil))
		require.NoError(t, err)
	}
	requireBothWork()
	return requireBothWork
}
