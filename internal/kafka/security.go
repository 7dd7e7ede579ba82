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
	"github.com/twmb/franz-go/pkg/sasl/oauth"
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

	SASL     string `name:"kafka-sasl" placeholder:"MECHANISM" help:"PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, or AWS_MSK_IAM, which implies TLS."`
	Username string `name:"kafka-username" help:"SASL user name."`
	Password string `name:"kafka-password" secret:"" help:"SASL password."`

	OAuth     OAuth  `embed:""`
	AWSRegion string `name:"kafka-aws-region" placeholder:"REGION" help:"The cluster's region, for AWS_MSK_IAM. Default: that of AWS_REGION or the AWS profile."`
}

// mechanismIAM has the name that Amazon's documentation uses. On the wire it is OAUTHBEARER.
const mechanismIAM = "AWS_MSK_IAM"

// Validate names the first setting that is wrong.
func (s Security) Validate() error {
	if err := s.checkLogin(); err != nil {
		return err
	}
	_, err := s.tlsConfig()
	return err
}

func (s Security) checkLogin() error {
	mechanism := s.mechanism()
	switch mechanism {
	case sarama.SASLTypePlaintext, sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512:
		if s.Username == "" || s.Password == "" {
			return errors.New("--kafka-sasl needs --kafka-username and --kafka-password")
		}
	case "", sarama.SASLTypeOAuth, mechanismIAM:
		if s.Username != "" || s.Password != "" {
			return errors.New("--kafka-username and --kafka-password need --kafka-sasl PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
		}
	default:
		return fmt.Errorf("--kafka-sasl takes PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM, not %q", s.SASL)
	}
	switch {
	case mechanism == mechanismIAM && IAMTokens == nil:
		return errors.New("--kafka-sasl AWS_MSK_IAM is not in this program: import internal/mskiam")
	case s.AWSRegion != "" && mechanism != mechanismIAM:
		return errors.New("--kafka-aws-region needs --kafka-sasl AWS_MSK_IAM")
	case mechanism == sarama.SASLTypeOAuth:
		return s.OAuth.check()
	case s.OAuth.given():
		return errors.New("the --kafka-oauth flags need --kafka-sasl OAUTHBEARER")
	}
	return nil
}

func (s Security) mechanism() string { return strings.ToUpper(strings.TrimSpace(s.SASL)) }

// tokens is nil unless the mechanism signs in with a bearer token.
func (s Security) tokens() *tokenCache {
	switch s.mechanism() {
	case sarama.SASLTypeOAuth:
		return s.OAuth.tokens()
	case mechanismIAM:
		region := strings.ToLower(strings.TrimSpace(s.AWSRegion))
		return sharedTokenCache(mechanismIAM+region, IAMTokens(region))
	}
	return nil
}

// suspects names the settings to check when a cluster cannot be reached. Some brokers hang up on a wrong login without a word.
func (s Security) suspects() string {
	switch s.mechanism() {
	case "":
		return "--brokers, --kafka-tls and --kafka-sasl"
	case sarama.SASLTypeOAuth:
		return "--brokers, --kafka-tls, --kafka-oauth-scopes, --kafka-oauth-extensions and that the brokers trust the issuer"
	case mechanismIAM:
		return "--brokers, --kafka-aws-region and that the AWS role may connect"
	}
	return "--brokers, --kafka-tls, --kafka-sasl, --kafka-username and --kafka-password"
}

func (s Security) usesTLS() bool {
	return s.TLS || s.CAFile != "" || s.CertFile != "" || s.KeyFile != "" || s.mechanism() == mechanismIAM
}

// checkTokenIsPrivate refuses a broker on the way to which others could read our token, and then sign in with it.
func (s Security) checkTokenIsPrivate(broker string) error {
	host, _, _ := net.SplitHostPort(broker)
	if s.mechanism() != sarama.SASLTypeOAuth || s.usesTLS() || s.OAuth.AllowPlaintext || isLoopback(host) {
		return nil
	}
	return fmt.Errorf("others could read the token on its way to %s: give --kafka-tls, or --kafka-oauth-allow-plaintext on a network that you trust", broker)
}

// readCertificates gives nil, which stands for the system's, when there is no file.
func readCertificates(flag, path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", flag, path)
	}
	return pool, nil
}

// tlsConfig is nil when TLS is off.
func (s Security) tlsConfig() (*tls.Config, error) {
	if !s.usesTLS() {
		return nil, nil
	}
	roots, err := readCertificates("--kafka-ca-file", s.CAFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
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
	// Validate has seen only the brokers to start from, which then name the others.
	if err := s.checkTokenIsPrivate(address); err != nil {
		return nil, err
	}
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
	case sarama.SASLTypeOAuth, mechanismIAM:
		return []kgo.Opt{kgo.SASL(oauth.Oauth(s.bearer))}
	}
	return nil
}

// bearer is what a connection sends each time that it signs in with OAUTHBEARER.
func (s Security) bearer(ctx context.Context) (oauth.Auth, error) {
	extensions, err := s.OAuth.extensions()
	if err != nil {
		return oauth.Auth{}, err
	}
	value, err := s.tokens().get(ctx)
	return oauth.Auth{Token: value, Extensions: extensions}, err
}
