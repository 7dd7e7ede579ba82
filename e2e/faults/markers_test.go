package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// lostMarkers are the cases of TestTransactions in which a transaction stays open after it has ended.
func lostMarkers(level int16) map[string]func(*stage) {
	cases := map[string]func(*stage){
		"a forgotten outcome is reported and never guessed": forgottenOutcome,
		"positions that nobody may repair are reported":     hiddenPositions,
	}
	for outcome, kept := range map[string][]string{"commit": {"hanging"}, "abort": nil} {
		committed := kept != nil
		add := func(name, user string, run func(*stage)) {
			cases[name+" "+outcome+" as "+user] = func(s *stage) {
				s.user = user
				run(s)
			}
		}
		// The next transaction ends the other way, and would take a hanging one with it.
		requireKept := func(s *stage) {
			if committed {
				require.NoError(s, s.mustAbort("next")())
				s.requireState("hanging")
			} else {
				require.NoError(s, s.commit("next", ""))
				s.requireState("next")
			}
		}
		for _, user := range []string{admin, regular, writer} {
			add("the next holder repairs a lost", user, func(s *stage) {
				s.hang(committed, true)
				require.NoError(s, s.takeOver())
				s.giveUp()
				s.user = admin
				requireKept(s)
			})
		}
		for _, user := range []string{admin, regular} {
			add("the next holder repairs the position of a lost", user, func(s *stage) {
				s.hang(committed, false)
				require.NoError(s, s.takeOver())
				want := strings.Join(kept, "")
				position, err := s.transactor.Committed(s.ctx, s.id, s.topic, 0)
				require.NoError(s, err)
				require.Equal(s, want, position.Metadata)
			})
			add("with its producer gone, the watchdog repairs a lost", user, func(s *stage) {
				s.hang(committed, true)
				watchdog, _ := s.watch()
				s.requireState(kept...)
				require.NoError(s, watchdog.Ready(s.ctx))
			})
			if level > 0 {
				continue // the epoch would refuse the write that this case is staged with
			}
			add("a producer that saw no error waits out a lost", user, func(s *stage) {
				transaction := s.mustAbort("hanging")
				if committed {
					transaction = s.mustCommit("hanging")
				}
				// The marker overtakes the record, and the client's own EndTxn covers only the position.
				s.during(transaction, kmsg.Produce, func(caught *proxy.Caught) {
					defer caught.Release()
					s.endBehindItsBack()
				})
				requireKept(s)
			})
		}
	}
	return cases
}

func forgottenOutcome(s *stage) {
	s.hang(true, true)
	// An earlier release takes the id over without a look.
	_, _, err := testenv.Client(s, s.admin, kgo.TransactionalID(s.id)).ProducerID(s.ctx)
	require.NoError(s, err)

	require.ErrorIs(s, s.takeOver(), kafkaclient.ErrHanging)
	watchdog, metrics := s.watch()
	testenv.Eventually(s, "the alarm", func() bool { return watchdog.Ready(s.ctx) != nil })
	require.ErrorIs(s, watchdog.Ready(s.ctx), kafkaclient.ErrHanging)
	require.ErrorContains(s, watchdog.Ready(s.ctx), s.topic+"-0")
	require.ErrorContains(s, watchdog.Ready(s.ctx), "__consumer_offsets-")
	require.Equal(s, map[string]float64{"hanging": 1, "version": float64(s.level)}, metrics())

	// The runbook's cure: kafka-transactions abort sends these markers.
	client := kadm.NewClient(testenv.Client(s, s.admin))
	described, err := client.DescribeTransactions(s.ctx, s.id)
	require.NoError(s, err)
	producers, err := client.DescribeProducers(s.ctx, kadm.TopicsSet{s.topic: nil, "__consumer_offsets": nil})
	require.NoError(s, err)
	producers.EachProducer(func(p kadm.DescribedProducer) {
		if p.ProducerID == described[s.id].ProducerID && p.CurrentTxnStartOffset >= 0 {
			_, err := client.WriteTxnMarkers(s.ctx, kadm.TxnMarkers{ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Topics: kadm.TopicsSet{p.Topic: {p.Partition: {}}}})
			require.NoError(s, err)
		}
	})
	testenv.Eventually(s, "the alarm to end", func() bool { return watchdog.Ready(s.ctx) == nil })
	require.NoError(s, s.commit("next", ""))
	s.requireState("next")
}

// hiddenPositions leaves only the position hanging, where a regular user cannot see whose it is.
func hiddenPositions(s *stage) {
	s.hang(true, false)
	s.user, s.admin.TransactionTimeout = regular, time.Second // which shortens the watchdog's patience
	watchdog, _ := s.watch()
	testenv.Eventually(s, "the alarm", func() bool { return watchdog.Ready(s.ctx) != nil })
	require.ErrorContains(s, watchdog.Ready(s.ctx), "group "+s.id)

	s.user = admin
	s.watch()
	testenv.Eventually(s, "the alarm to end", func() bool { return watchdog.Ready(s.ctx) == nil })
	require.Equal(s, "hanging", testenv.Committed(s, testenv.Client(s, s.admin), s.id, s.topic)[0].Metadata)
}

// watch runs a watchdog until the test ends. Its metrics go by the last word of their names.
func (s *stage) watch() (watchdog *kafkaclient.Watchdog, metrics func() map[string]float64) {
	registry := prometheus.NewRegistry()
	watchdog = kafka.NewWatchdog(signIn(s.admin, s.user), []string{s.id}, testenv.Logger(s), registry)
	ctx, stop := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = watchdog.Run(ctx) })
	s.Cleanup(func() {
		stop()
		running.Wait()
	})
	return watchdog, func() map[string]float64 {
		families, err := registry.Gather()
		require.NoError(s, err)
		values := map[string]float64{}
		for _, family := range families {
			values[strings.TrimPrefix(family.GetName(), "payonce_kafka_transaction_")] = family.GetMetric()[0].GetGauge().GetValue()
		}
		return values
	}
}

// hang ends a transaction of the stage's id whose marker reaches only the topic "other". It stays
// open for the group's position, and with withRecord on the stage's topic too.
func (s *stage) hang(commit, withRecord bool) {
	client := s.rawClient()
	id, epoch, err := client.ProducerID(s.ctx)
	require.NoError(s, err)

	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch = s.id, id, epoch
	add.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.admin.Name("other"), Partitions: []int32{0}}}
	added, err := add.RequestWith(s.ctx, client)
	require.NoError(s, err)
	require.NoError(s, kerr.ErrorForCode(added.Topics[0].Partitions[0].ErrorCode))

	if withRecord {
		produce := kmsg.NewPtrProduceRequest()
		produce.TransactionID = &s.id
		produce.Topics = []kmsg.ProduceRequestTopic{{Topic: s.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: transactionalBatch(id, epoch, "hanging")}}}}
		produced, err := produce.RequestWith(s.ctx, client)
		require.NoError(s, err)
		require.NoError(s, kerr.ErrorForCode(produced.Topics[0].Partitions[0].ErrorCode))
	}

	position := kmsg.NewPtrTxnOffsetCommitRequest()
	position.TransactionalID, position.ProducerID, position.ProducerEpoch, position.Group = s.id, id, epoch, s.id
	position.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Metadata: new("hanging")}}}}
	stored, err := position.RequestWith(s.ctx, client)
	require.NoError(s, err)
	require.NoError(s, kerr.ErrorForCode(stored.Topics[0].Partitions[0].ErrorCode))

	s.end(client, commit)
}

// rawClient speaks the versions in which a write does not add itself to its transaction.
func (s *stage) rawClient() *kgo.Client {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	if s.level < 2 {
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
	}
	return testenv.Client(s, s.admin, kgo.MaxVersions(versions), kgo.TransactionalID(s.id))
}

func (s *stage) endBehindItsBack() { s.end(s.rawClient(), true) }

// end ends the open transaction of the stage's id, and waits until the coordinator calls it complete.
func (s *stage) end(client *kgo.Client, commit bool) {
	describe := func() kadm.DescribedTransaction {
		described, err := kadm.NewClient(client).DescribeTransactions(s.ctx, s.id)
		require.NoError(s, errors.Join(err, described[s.id].Err))
		return described[s.id]
	}
	open := describe()
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = s.id, open.ProducerID, open.ProducerEpoch, commit
	resp, err := req.RequestWith(s.ctx, client)
	require.NoError(s, err)
	require.NoError(s, kerr.ErrorForCode(resp.ErrorCode))
	testenv.Eventually(s, "the transaction to be complete", func() bool { return strings.HasPrefix(describe().State, "Complete") })
}

// transactionalBatch encodes a producer's first batch of an epoch, with one record.
func transactionalBatch(id int64, epoch int16, value string) []byte {
	const transactional, lengthEnds, checksumEnds = 0x10, 12, 21
	record := kmsg.Record{Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, Attributes: transactional, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: id, ProducerEpoch: epoch, NumRecords: 1, Records: record.AppendTo(nil),
	}
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthEnds-4:], uint32(len(raw)-lengthEnds))
	binary.BigEndian.PutUint32(raw[checksumEnds-4:], crc32.Checksum(raw[checksumEnds:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}
