package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	kscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"
)

// Security is TLS and SASL, for both Kafka clients.
type Security struct {
	TLS      bool   `name:"kafka-tls" help:"Connect to Kafka with TLS. Any of the certificate flags implies it."`
	CAFile   string `name:"kafka-ca-file" placeholder:"FILE" help:"PEM certificates to trust instead of the system's."`
	CertFile string `name:"kafka-cert-file" placeholder:"FILE" help:"PEM client certificate."`
	KeyFile  string `name:"kafka-key-file" placeholder:"FILE" help:"PEM key of the client certificate."`

	SASL     string `name:"kafka-sasl" placeholder:"MECHANISM" help:"PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."`
	Username string `name:"kafka-username" help:"SASL user name."`
	Password string `name:"kafka-password" help:"SASL password."`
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

func (s Security) clientOptions() ([]kgo.Opt, error) {
	config, err := s.tlsConfig()
	opts := []kgo.Opt{kgo.Dialer(dialer{tls: config, budget: fetchBudget}.dialContext)}
	switch s.mechanism() {
	case sarama.SASLTypePlaintext:
		opts = append(opts, kgo.SASL(plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()))
	case sarama.SASLTypeSCRAMSHA256:
		opts = append(opts, kgo.SASL(kscram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism()))
	case sarama.SASLTypeSCRAMSHA512:
		opts = append(opts, kgo.SASL(kscram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism()))
	}
	return opts, err
}

func (s Security) applyToSarama(c *sarama.Config) error {
	config, err := s.tlsConfig()
	c.Net.Proxy.Enable, c.Net.Proxy.Dialer = true, dialer{tls: config, budget: saramaFetchBudget}

	c.Net.SASL.Enable = s.mechanism() != ""
	c.Net.SASL.Mechanism = sarama.SASLMechanism(s.mechanism())
	c.Net.SASL.User, c.Net.SASL.Password = s.Username, s.Password
	c.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if s.mechanism() == sarama.SASLTypeSCRAMSHA512 {
			return &scramLogin{hash: scram.SHA512}
		}
		return &scramLogin{hash: scram.SHA256}
	}
	return err
}

// scramLogin fits a SCRAM library to sarama, which brings none.
type scramLogin struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (l *scramLogin) Begin(user, password, authzID string) error {
	client, err := l.hash.NewClient(user, password, authzID)
	if err != nil {
		// The library's own error quotes the password.
		return errors.New("--kafka-username or --kafka-password holds a character that SCRAM forbids")
	}
	l.ClientConversation = client.NewConversation()
	return nil
}
