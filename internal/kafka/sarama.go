package kafka

import (
	"context"
	"errors"
	"net"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"example.com/payonce/internal/kafkaclient"
)

// saramaFetchBudget is small, since sarama can hold two responses for each partition.
const saramaFetchBudget = 256 << 10

// Sarama is the same settings for watermill-kafka, whose own defaults read
// aborted records, start at the newest offset and reset a lost one silently.
func (c Config) Sarama() *sarama.Config {
	cluster, s := c.Cluster(), sarama.NewConfig()
	s.ClientID = kafkaclient.ClientID
	s.Version = sarama.V2_8_0_0
	s.Metadata.Full = false
	s.Metadata.AllowAutoTopicCreation = false
	s.Producer.RequiredAcks = sarama.WaitForAll
	s.Consumer.Return.Errors = true
	s.Consumer.Fetch.Default, s.Consumer.Fetch.MaxBytes = saramaFetchBudget/4, saramaFetchBudget
	s.Consumer.IsolationLevel = sarama.ReadCommitted
	s.Consumer.Offsets.Initial = sarama.OffsetOldest
	s.Consumer.Group.ResetInvalidOffsets = false
	s.Consumer.Group.Session.Timeout = cluster.SessionTimeout
	s.Consumer.Group.Heartbeat.Interval = cluster.HeartbeatInterval()
	s.Consumer.Group.Rebalance.Timeout = cluster.CommitTimeout()
	s.Net.Proxy.Enable, s.Net.Proxy.Dialer = true, saramaDialer(kafkaclient.BoundFetches(cluster.Dial, saramaFetchBudget))

	mechanism := c.Security.mechanism()
	s.Net.SASL.Enable = mechanism != ""
	s.Net.SASL.Mechanism = sarama.SASLMechanism(mechanism)
	s.Net.SASL.User, s.Net.SASL.Password = c.Security.Username, c.Security.Password
	s.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if mechanism == sarama.SASLTypeSCRAMSHA512 {
			return &scramLogin{hash: scram.SHA512}
		}
		return &scramLogin{hash: scram.SHA256}
	}
	if c.Security.tokens() != nil {
		s.Net.SASL.Mechanism, s.Net.SASL.TokenProvider = sarama.SASLTypeOAuth, saramaTokens{c.Security}
	}
	return s
}

type saramaTokens struct{ security Security }

func (t saramaTokens) Token() (*sarama.AccessToken, error) {
	auth, err := t.security.bearer(context.Background())
	return &sarama.AccessToken{Token: auth.Token, Extensions: auth.Extensions}, err
}

type saramaDialer kafkaclient.DialFunc

func (d saramaDialer) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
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
