package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"example.com/payonce/internal/kafkaclient"
)

// Security is TLS and SASL, for both Kafka clients.
type Security struct {
	TLS      bool   `name:"kafka-tls" help:"Connect to Kafka with TLS. Any of the certificate flags implies it."`
	CAFile   string `name:"kafka-ca-file" placeholder:"FILE" help:"PEM certificates to trust instead of the system's."`
	CertFile string `name:"kafka-cert-file" placeholder:"FILE" help:"PEM client certificate."`
	KeyFile  string `name:"kafka-key-file" placeholder:"FILE" help:"PEM key of the client certificate."`

	SASL     string `name:"kafka-sasl" placeholder:"MECHANISM" help:"PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."`
	Username string `name:"kafka-username" help:"SASL user name."`
	Password string `name:"kafka-password" secret:"" help:"SASL password."`
}

// Validate names the first setting that is wrong.
func (s Security) Validate() error {
	switch s.mechanism() {
	case "":
		if s.Username != "" || s.Password != "" {
			return errors.New("--kafka-username and --kafka-password need --kafka-sasl")
		}
	case sarama.SASLTypePlaintext, sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512:
		if s.Username == "" || s.Password == "" {
			return errors.New("--kafka-sasl needs --kafka-username and --kafka-password")
		}
	default:
		return fmt.Errorf("--kafka-sasl takes PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, not %q", s.SASL)
	}
	_, err := s.tlsConfig()
	return err
}

func (s Security) mechanism() string { return strings.ToUpper(strings.TrimSpace(s.SASL)) }

// tlsConfig is nil when TLS is off.
func (s Security) tlsConfig() (*tls.Config, error) {
	if !s.TLS && s.CAFile == "" && s.CertFile == "" && s.KeyFile == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--kafka-ca-file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--kafka-ca-file: %s holds no PEM certificate", s.CAFile)
		}
	}
	if s.CertFile != "" || s.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("--kafka-cert-file and --kafka-key-file must name a PEM pair: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (s Security) dial(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	tcp := &net.Dialer{Timeout: kafkaclient.NetworkTimeout}
	if config == nil {
		return tcp.DialContext(ctx, network, address)
	}
	return (&tls.Dialer{NetDialer: tcp, Config: config}).DialContext(ctx, network, address)
}

// login is franz-go's option for SASL, or none.
func (s Security) login() []kgo.Opt {
	switch s.mechanism() {
	case sarama.SASLTypePlaintext:
		return []kgo.Opt{kgo.SASL(plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism())}
	case sarama.SASLTypeSCRAMSHA256:
		return []kgo.Opt{kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism())}
	case sarama.SASLTypeSCRAMSHA512:
		return []kgo.Opt{kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism())}
	}
	return nil
}
