package kafka_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/kafka"
	_ "example.com/payonce/internal/mskiam"
)

// useStaticAWSCredentials leaves the SDK no profile, role or metadata address to turn to.
func useStaticAWSCredentials(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_ACCESS_KEY_ID", "test-id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "right-secret")
	t.Setenv("AWS_SESSION_TOKEN", "a/session+token=")
}

// verifyPresigned checks a token by the rules of Signature Version 4, with none of AWS's code.
func verifyPresigned(token, region, secret string) error {
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return err
	}
	u, err := url.Parse(string(decoded))
	if err != nil {
		return err
	}
	query := u.Query()
	date, signature := query.Get("X-Amz-Date"), query.Get("X-Amz-Signature")
	signedAt, dateErr := time.Parse("20060102T150405Z", date)
	life, lifeErr := time.ParseDuration(query.Get("X-Amz-Expires") + "s")
	if dateErr != nil || lifeErr != nil || time.Since(signedAt).Abs() > life {
		return errors.New("expired")
	}
	scope := []string{date[:8], region, "kafka-cluster", "aws4_request"}
	if query.Get("Action") != "kafka-cluster:Connect" || query.Get("X-Amz-Credential") != "test-id/"+strings.Join(scope, "/") ||
		query.Get("X-Amz-Security-Token") != "a/session+token=" {
		return errors.New("another action, region or session")
	}

	query.Del("X-Amz-Signature")
	query.Del("User-Agent") // added after signing
	request := fmt.Sprintf("GET\n/\n%s\nhost:kafka.%s.amazonaws.com\n\nhost\n%x", query.Encode(), region, sha256.Sum256(nil))
	signed := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, strings.Join(scope, "/"), sha256.Sum256([]byte(request)))
	key := []byte("AWS4" + secret)
	for _, part := range append(scope, signed) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if fmt.Sprintf("%x", key) != signature {
		return errors.New("wrong signature")
	}
	return nil
}

func startIAMBroker(t *testing.T, region, secret string) (kafka.Config, *atomic.Int32) {
	cfg, accepted := startBearerBroker(t, func(fields []string) error {
		return verifyPresigned(strings.TrimPrefix(fields[0], "auth=Bearer "), region, secret)
	})
	cfg.Security.SASL = "aws_msk_iam"
	return cfg, accepted
}

func TestBothClientsSignInWithIAM(t *testing.T) {
	useStaticAWSCredentials(t)
	cfg, accepted := startIAMBroker(t, "eu-west-1", "right-secret")
	require.ErrorContains(t, cfg.Ping(t.Context()), "set --kafka-aws-region or AWS_REGION")

	cfg.Security.AWSRegion = " EU-West-1"
	require.NoError(t, cfg.Validate())
	require.NoError(t, cfg.Ping(t.Context()))
	require.Positive(t, accepted.Swap(0))
	require.NoError(t, connectSarama(cfg))
	require.Positive(t, accepted.Swap(0))

	stranger, _ := startIAMBroker(t, "eu-west-1", "other-secret")
	stranger.Security.AWSRegion = "eu-west-1"
	require.ErrorContains(t, stranger.Ping(t.Context()), "wrong signature")
	require.ErrorContains(t, connectSarama(stranger), "wrong signature")

	stranger.Security.CAFile = ""
	require.ErrorContains(t, stranger.Ping(t.Context()), "certificate", "IAM implies TLS")
}
