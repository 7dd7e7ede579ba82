package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// The users of TestTransactions' broker.
const (
	admin   = "admin"
	regular = "regular" // has only the rights that docs/guides/managed-kafka.md requires
	writer  = "writer"  // may not even read the topics
)

const brokerWithUsers = `
listener.security.protocol.map=CLIENT:SASL_PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
listener.name.client.sasl.enabled.mechanisms=PLAIN
listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
  user_admin="test" user_regular="test" user_writer="test";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
`

// TestTransactions stages each accident that a broker's transactions can have, step by step, on one
// real broker. It starts at transaction.version 0, and is upgraded on the way.
func TestTransactions(t *testing.T) {
	skipUnlessAsked(t)
	if *partsFlag != "real" {
		t.Skip("needs Apache Kafka: run with -parts real")
	}
	t.Parallel()
	ctx := begin(t)
	settings := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(settings, []byte(brokerWithUsers), 0o644))
	parts := startRealParts(t, "kafka", 1, filepath.Join(folder(t, "transactions"), "logs"),
		"PARTS_KAFKA_FEATURE=transaction.version=0", "PARTS_KAFKA_SETTINGS="+settings)
	cluster := signIn(kafka.Config{Brokers: parts.brokers}, admin)
	client := testenv.Client(t, cluster)
	grantRights(t, kadm.NewClient(client))
	testenv.Eventually(t, "coordinators", func() bool {
		return kadm.NewClient(client).FindGroupCoordinators(ctx, "any").Ok() && kadm.NewClient(client).FindTxnCoordinators(ctx, "any").Ok()
	})

	together := func(name string, level int16, cases map[string]func(*stage)) {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, level, transactionVersion(t, client))
			var running sync.WaitGroup // they mostly wait, so t.Parallel's limit would waste minutes
			for name, run := range cases {
				running.Go(func() { t.Run(name, func(t *testing.T) { run(newStage(ctx, t, parts, level)) }) })
			}
			running.Wait()
		})
	}
	t.Run("topics made beforehand", func(t *testing.T) { topicsMadeBeforehand(ctx, t, parts.brokers) })
	t.Run("a refund with few rights", func(t *testing.T) { refundWithFewRights(ctx, t, parts.brokers) })
	together("late requests", 0, lateRequests)

	// Without this check the broker takes a write that its coordinator knows nothing of, and so
	// never writes a marker for. That leaves a partition just as a skipped marker does.
	_, err := kadm.NewClient(client).AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "transaction.partition.verification.enable", Value: new("false")}})
	require.NoError(t, err)
	testenv.AwaitConfigs(t, cluster)
	together("lost markers at level 0", 0, lostMarkers(0))

	upgrade := kmsg.NewPtrUpdateFeaturesRequest()
	upgrade.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", MaxVersionLevel: 2, UpgradeType: 1}}
	upgraded, err := upgrade.RequestWith(ctx, client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(upgraded.ErrorCode))
	testenv.AwaitConfigs(t, cluster)
	together("lost markers at level 2", 2, lostMarkers(2))
}

func signIn(cluster kafka.Config, user string) kafka.Config {
	cluster.Security = kafka.Security{SASL: "PLAIN", Username: user, Password: "test"}
	return cluster
}

func grantRights(t *testing.T, client *kadm.Client) {
	allow := func(users ...string) *kadm.ACLBuilder {
		b := kadm.NewACLs().Allow(users...).ResourcePatternType(kadm.ACLPatternPrefixed)
		b.PrefixUser()
		return b
	}
	for _, rule := range []*kadm.ACLBuilder{
		allow(regular).Topics("stage").Operations(kadm.OpRead),
		allow(regular, writer).Topics("stage").TransactionalIDs("stage").Operations(kadm.OpWrite, kadm.OpDescribe),
		allow(regular, writer).Groups("stage").Operations(kadm.OpRead),
	} {
		results, err := client.CreateACLs(t.Context(), rule)
		require.NoError(t, err)
		for _, result := range results {
			require.NoError(t, result.Err)
		}
	}
}

func transactionVersion(t *testing.T, client *kgo.Client) int16 {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "test", "1"
	resp, err := req.RequestWith(t.Context(), client)
	require.NoError(t, err)
	for _, feature := range resp.FinalizedFeatures {
		if feature.Name == "transaction.version" {
			return feature.MaxVersionLevel
		}
	}
	return 0
}

// stage is a topic of one partition, and a transactional id that is also the name of its group.
type stage struct {
	*testing.T
	ctx        context.Context
	proxy      *proxy.Proxy
	level      int16
	admin      kafka.Config
	user       string // of the code under test
	topic, id  string
	transactor *kafkaclient.Transactor
}

var stages atomic.Int64

func newStage(ctx context.Context, t *testing.T, parts *parts, level int16) *stage {
	ctx, cancel := context.WithTimeout(ctx, patience)
	t.Cleanup(cancel)
	cluster := signIn(kafka.Config{Brokers: parts.brokers, Prefix: fmt.Sprint("stage", stages.Add(1), ".")}, admin)
	testenv.Topics(t, cluster, 1, "events", "other")
	s := &stage{T: t, ctx: ctx, proxy: parts.kafka, level: level, admin: cluster, user: admin, topic: cluster.Name("events"), id: cluster.Name("relay")}
	t.Cleanup(s.giveUp)
	return s
}

func (s *stage) takeOver() (err error) {
	s.transactor, err = kafkaclient.NewTransactor(s.ctx, signIn(s.admin, s.user).Cluster().Committing(s.id, s.topic), "relay")
	return err
}

func (s *stage) giveUp() {
	if s.transactor != nil {
		s.transactor.Close()
		s.transactor = nil
	}
}

// commit writes a record, and a position that names it. As the real owners do, it takes the id over
// anew after any failure but an abort. A position from a member that the group lacks forces one.
func (s *stage) commit(value, member string) (err error) {
	offsets := kafkaclient.Offsets{Group: s.id, MemberID: member, Generation: 1, Positions: []kafkaclient.Position{{Topic: s.topic, Metadata: value}}}
	for again := true; again && s.ctx.Err() == nil; {
		if s.transactor == nil {
			if err := s.takeOver(); err != nil {
				return err
			}
		}
		err = s.transactor.Commit(s.ctx, []*kgo.Record{{Topic: s.topic, Value: []byte(value)}}, offsets)
		if again = err != nil && !errors.Is(err, kafkaclient.ErrAborted); again {
			s.giveUp()
			again = !refusedMember(err)
		}
	}
	return err
}

func refusedMember(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.GroupIDNotFound)
}

func (s *stage) mustCommit(value string) func() error {
	return func() error { return s.commit(value, "") }
}

func (s *stage) mustAbort(value string) func() error {
	return func() error {
		if err := s.commit(value, "stranger"); !refusedMember(err) {
			return errors.Join(fmt.Errorf("%s was not refused for its member", value), err)
		}
		return nil
	}
}

// during runs a transaction, and calls meanwhile when it has sent a request that the broker has not seen yet.
func (s *stage) during(transaction func() error, key kmsg.Key, meanwhile func(*proxy.Caught)) {
	trap := s.proxy.Trap(proxy.Sent, request(key, s.id))
	done := make(chan error, 1)
	go func() { done <- transaction() }()
	caught, err := trap.Wait(s.ctx)
	require.NoError(s, err, "no %s was sent", key.Name())
	meanwhile(caught)
	require.NoError(s, <-done)
}

// requireState waits for open transactions to end. The position must name the last of the values.
func (s *stage) requireState(values ...string) {
	var read []string
	for _, record := range testenv.ReadAll(s, s.admin, s.topic) {
		read = append(read, string(record.Value))
	}
	require.Equal(s, values, read, "the committed records")
	var want string
	if len(values) > 0 {
		want = values[len(values)-1]
	}
	require.Equal(s, want, testenv.Committed(s, testenv.Client(s, s.admin), s.id, s.topic)[0].Metadata, "the position")
}

// late lets the client give up on a request of one transaction and send it again. The first copy
// arrives during the next transaction, just before one of its requests.
func (s *stage) late(first func() error, delayed kmsg.Key, next func() error, before kmsg.Key) {
	var stray *proxy.Caught
	s.during(first, delayed, func(caught *proxy.Caught) {
		stray = caught
		stray.Orphan()
	})
	s.during(next, before, func(caught *proxy.Caught) {
		defer caught.Release()
		require.NoError(s, stray.Deliver(s.ctx))
	})
}

var lateRequests = map[string]func(*stage){
	"a late abort loses nothing": func(s *stage) {
		s.late(s.mustAbort("first"), kmsg.EndTxn, s.mustCommit("second"), kmsg.AddOffsetsToTxn)
		s.requireState("second")
	},
	"a late commit repeats nothing": func(s *stage) {
		s.late(s.mustCommit("first"), kmsg.EndTxn, s.mustAbort("second"), kmsg.AddOffsetsToTxn)
		require.NoError(s, s.commit("second", ""))
		s.requireState("first", "second")
	},
	"a late offset commit rewinds nothing": func(s *stage) {
		s.late(s.mustCommit("first"), kmsg.TxnOffsetCommit, s.mustCommit("second"), kmsg.EndTxn)
		s.requireState("first", "second")
	},
}
