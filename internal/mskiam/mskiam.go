// Package mskiam signs in to Amazon MSK with IAM. Importing it turns --kafka-sasl AWS_MSK_IAM on, as with a driver
// for database/sql. It is apart from package kafka so that the AWS SDK is not linked into every test binary.
package mskiam

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

// credentialsMargin is how long before their expiry AWS credentials are replaced. A token is
// only as good as the credentials that signed it, and is handed out for half of its 15 minutes.
const credentialsMargin = 10 * time.Minute

func init() { kafka.IAMTokens = tokens }

// tokens makes presigned URLs, which MSK takes as OAUTHBEARER tokens. The credentials come from
// AWS's default chain: variables, a profile, or the role of the pod, task or machine.
func tokens(region string) kafka.FetchToken {
	var settings aws.Config // kept, since it caches the credentials
	return func(ctx context.Context) (_ kafka.Token, err error) {
		if settings.Region == "" {
			if settings, err = loadSettings(ctx, region); err != nil {
				return kafka.Token{}, err
			}
		}
		value, expires, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, settings.Region, settings.Credentials)
		if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
			err = errors.New("the profile's credential_process failed") // the SDK's error can quote the credentials
		}
		if err != nil {
			return kafka.Token{}, fmt.Errorf("no AWS credentials for --kafka-sasl AWS_MSK_IAM: %w", err)
		}
		return kafka.Token{Value: value, Expires: time.UnixMilli(expires)}, nil
	}
}

func loadSettings(ctx context.Context, region string) (aws.Config, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(region),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = credentialsMargin }),
		// The SDK would name each session of a pod's role anew. The name is part of the principal,
		// and Kafka ends a connection whose principal changes when it signs in again.
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, kafkaclient.ClientID)
		}))
	switch {
	case err != nil:
		return aws.Config{}, fmt.Errorf("read the AWS settings for --kafka-sasl AWS_MSK_IAM: %w", err)
	case settings.Region == "":
		return aws.Config{}, errors.New("--kafka-sasl AWS_MSK_IAM needs the cluster's region: set --kafka-aws-region or AWS_REGION")
	}
	return settings, nil
}
