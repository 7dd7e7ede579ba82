package kafka_test

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/payonce/internal/kafka"
)

// localCertificate borrows httptest's certificate for 127.0.0.1.
func localCertificate(t *testing.T) (server *tls.Config, caFile string) {
	web := httptest.NewTLSServer(nil)
	web.Close()
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600))
	return &tls.Config{Certificates: web.TLS.Certificates}, caFile
}

func connectSarama(cfg kafka.Config) error {
	settings := cfg.Sarama()
	settings.Metadata.Full, settings.Metadata.Retry.Max = true, 0
	client, err := sarama.NewClient(cfg.Brokers, settings)
	if err == nil {
		err = client.Close()
	}
	return err
}

func TestBothClientsSpeakTLSAndSASL(t *testing.T) {
	serverTLS, caFile := localCertificate(t)
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(serverTLS),
				kfake.EnableSASL(), kfake.Superuser(mechanism, "pay", "right-secret"))
			require.NoError(t, err)
			t.Cleanup(cluster.Close)

			good := kafka.Config{Brokers: cluster.ListenAddrs(), Security: kafka.Security{
				CAFile: caFile, SASL: " " + strings.ToLower(mechanism), Username: "pay", Password: "right-secret",
			}}
			require.NoError(t, good.Validate())
			require.NoError(t, good.Ping(t.Context()))
			require.NoError(t, connectSarama(good))

			wrongPassword, untrusted := good, good
			wrongPassword.Security.Password = "wrong-secret"
			untrusted.Security.CAFile, untrusted.Security.TLS = "", true
			require.ErrorContains(t, wrongPassword.Ping(t.Context()), "--kafka-password")
			for _, bad := range []kafka.Config{wrongPassword, untrusted} {
				for _, err := range []error{bad.Ping(t.Context()), connectSarama(bad)} {
					require.Error(t, err)
					require.NotContains(t, err.Error(), "-secret")
				}
			}
		})
	}
}

func TestAWrongSettingIsNamed(t *testing.T) {
	for want, cfg := range map[string]kafka.Config{
		"--brokers takes HOST:PORT": {Brokers: []string{"kafka://user:secret@127.0.0.1:9092"}},
		`not "localhost"`:           {Brokers: []string{"localhost"}},
		"--topic-prefix":            {Prefix: "a b"},
		"--session-timeout":         {SessionTimeout: -1},
		"--kafka-sasl takes":        {Security: kafka.Security{SASL: "kerberos"}},
		"--kafka-sasl needs":        {Security: kafka.Security{SASL: "plain"}},
		"need --kafka-sasl":         {Security: kafka.Security{Password: "secret"}},
		"--kafka-aws-region needs":  {Security: kafka.Security{AWSRegion: "eu-west-1"}},
		"--kafka-ca-file":           {Security: kafka.Security{CAFile: "security.go"}},
		"--kafka-key-file":          {Security: kafka.Security{CertFile: "missing.pem"}},
	} {
		err := cfg.Validate()
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}
