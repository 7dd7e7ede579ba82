package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/backoff"
)

const (
	// fenceAfter is how long a takeover lets an open transaction run. It may be another process's
	// repair (see endAgain), and aborting that would drop the records that it is about to commit.
	fenceAfter = 500 * time.Millisecond
	// suspectAfter is how long a place that we cannot look into must stay blocked before we repair it.
	suspectAfter = time.Second
)

// ErrHanging marks a transaction that is open on a partition although its coordinator has finished
// with it, and whose outcome Kafka no longer knows. A guess could lose or repeat records.
var ErrHanging = errors.New("a transaction hangs, and Kafka no longer knows how it ended" + seeRunbook)

const seeRunbook = " (see TransactionHanging in docs/operations.md)"

// finishLast returns once the last transaction of an id has ended on every partition. It must come
// before the id is taken over, since that erases the outcome which a repair needs.
func (in inspector) finishLast(ctx context.Context, id string) error {
	began := time.Now()
	for failures := 1; ; failures++ {
		view, err := in.describe(ctx, id)
		switch {
		case err != nil:
		case view.state == "":
			return nil
		case view.state == stateOngoing && time.Since(began) >= fenceAfter:
			err = in.abortOngoing(ctx, view)
		case view.state == stateOngoing:
		case view.idle():
			var clean bool
			if clean, err = in.repairOwn(ctx, view); clean || errors.Is(err, ErrHanging) {
				return err
			}
			began = time.Now()
		default:
			began = time.Now()
		}
		if backoff.Sleep(ctx, min(time.Duration(failures)*10*time.Millisecond, 250*time.Millisecond)) != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
}

// abortOngoing fences the holder of an id. A coordinator does that for an InitProducerId that meets an
// open transaction, and then refuses the request. It is sent only once, as a second copy would succeed.
func (in inspector) abortOngoing(ctx context.Context, view coordinatorView) error {
	ours, err := in.partitions(ctx, in.cluster.Topics...)
	if err != nil {
		return err
	}
	open, _, err := in.hanging(ctx, view, ours)
	if err != nil {
		return err
	}
	// Records of an earlier epoch belong to an earlier transaction, so the open one is their repair.
	if slices.ContainsFunc(open, func(o openTransaction) bool { return o.epoch < view.epoch }) {
		return errors.New("another process is still repairing its last transaction")
	}

	id := view.id
	coordinator := kadm.NewClient(in.client).FindTxnCoordinators(ctx, id)[id]
	if coordinator.Err != nil {
		return coordinator.Err
	}
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, int32(in.cluster.TransactionTimeout.Milliseconds())
	resp, err := req.RequestWith(ctx, in.client.Broker(int(coordinator.NodeID)))
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// repairOwn repairs the last transaction of an id that the caller is about to take over. It
// reports whether that is done; if not, the caller looks again.
func (in inspector) repairOwn(ctx context.Context, view coordinatorView) (clean bool, err error) {
	ours, err := in.partitions(ctx, in.cluster.Topics...)
	if err != nil {
		return false, err
	}
	hanging, hidden, err := in.hanging(ctx, view, ours)
	switch {
	case err != nil:
		return false, err
	case len(hanging) > 0:
		return false, in.repair(ctx, view, hanging, hidden)
	case view.state == stateEmpty:
		return true, nil
	}

	// Where we lack the right to see open transactions, the only sign of one is that readers stay
	// blocked. Another producer may be the cause, but ending our last transaction again does no harm.
	// A watchdog must not act on so little, because the id's holder may be about to use it.
	suspects := &awaitedMarkers{id: view.id, producerID: view.producer.id, group: in.cluster.groupOf(view.id)}
	if suspects.ends, err = in.offsets(ctx, highWatermark, slices.Values(hidden.partitions)); err != nil {
		return false, err
	}
	if hidden.positions && suspects.group != "" {
		suspects.positions = ours
	}
	if err := in.outwait(ctx, suspects); err != nil || suspects.none() {
		return err == nil, err
	}
	if err := in.unchanged(ctx, view); err != nil {
		return false, err // the last holder is alive, and it may be its new transaction that blocks
	}
	err = in.endAgain(ctx, view, slices.Collect(maps.Keys(suspects.ends)))
	return err == nil, err
}

// outwait looks several times, and leaves in m the places that were blocked at every look.
func (in inspector) outwait(ctx context.Context, m *awaitedMarkers) error {
	for began, wait := time.Now(), time.Millisecond; !m.none() && time.Since(began) < suspectAfter; wait = min(2*wait, suspectAfter/10) {
		if err := in.crossOffStable(ctx, m); err != nil || m.none() {
			return err
		}
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
	}
	return nil
}

// hiddenPlaces are those where we lack the right to see whose transactions are open.
type hiddenPlaces struct {
	partitions []partition
	positions  bool // of every group
}

// openAnywhere is open for the partitions and for the positions of all groups.
func (in inspector) openAnywhere(ctx context.Context, partitions []partition) (open []openTransaction, hidden hiddenPlaces, err error) {
	internal, err := in.partitions(ctx, offsetsTopic)
	if err != nil {
		return nil, hidden, err
	}
	open, refused, err := in.open(ctx, slices.Concat(partitions, internal))
	hidden.positions = len(internal) == 0 || slices.Contains(refused, internal[0])
	hidden.partitions = slices.DeleteFunc(refused, func(p partition) bool { return p.topic == offsetsTopic })
	return open, hidden, err
}

// unchanged fails if the id has been used since the view was taken.
func (in inspector) unchanged(ctx context.Context, view coordinatorView) error {
	now, err := in.describe(ctx, view.id)
	if err == nil && now != view {
		return errors.New("the transactional id is in use")
	}
	return err
}

// hanging returns where the producer of an id has a transaction open. It asks the
// coordinator again afterwards, so that a new transaction is never taken for a hanging one.
func (in inspector) hanging(ctx context.Context, view coordinatorView, partitions []partition) ([]openTransaction, hiddenPlaces, error) {
	open, hidden, err := in.openAnywhere(ctx, partitions)
	open = slices.DeleteFunc(open, func(o openTransaction) bool { return o.id != view.producer.id })
	if err != nil || len(open) == 0 {
		return nil, hidden, err
	}
	if err := in.unchanged(ctx, view); err != nil {
		return nil, hidden, err
	}
	return open, hidden, nil
}

// knowsOutcome reports whether the coordinator's outcome can be that of the open transaction. Ending
// one moves the epoch on by one at most, and a commit below transaction.version 2 does not move it.
// If it has moved further, a client that does not wait for markers has used the id since.
func (in inspector) knowsOutcome(view coordinatorView, o openTransaction) bool {
	moved := int(view.epoch) - int(o.epoch)
	if view.state == stateCompleteCommit && !in.v2() {
		return moved <= 0
	}
	return view.state != stateEmpty && moved <= 1
}

// repair gives a hanging transaction the outcome that its coordinator has stored.
func (in inspector) repair(ctx context.Context, view coordinatorView, hanging []openTransaction, hidden hiddenPlaces) error {
	var partitions []partition
	var markers []kadm.TxnMarkers
	var unknown []string
	for _, o := range hanging {
		if !in.knowsOutcome(view, o) {
			unknown = append(unknown, fmt.Sprintf("%s from offset %d", o.partition, o.firstOffset))
		}
		partitions = append(partitions, o.partition)
		// With the hanging transaction's own epoch, a partition refuses this marker once a later epoch has written.
		markers = append(markers, kadm.TxnMarkers{
			ProducerID: o.id, ProducerEpoch: o.epoch, CoordinatorEpoch: max(o.coordinatorEpoch, 0),
			Commit: view.state == stateCompleteCommit, Topics: kadm.TopicsSet{o.topic: {o.index: {}}},
		})
	}
	if len(unknown) > 0 {
		slices.Sort(unknown)
		return fmt.Errorf("%w: id %s, producer %d, on %s", ErrHanging, view.id, view.producer.id, strings.Join(unknown, ", "))
	}
	in.log.Warn("Kafka left a transaction open after ending it (KAFKA-20734); ending it again the same way",
		"transactional_id", view.id, "outcome", view.state, "partitions", partitions)
	// Positions that we cannot see may hang too, and only the coordinator can reach them.
	if !in.takesMarkers || hidden.positions && in.cluster.groupOf(view.id) != "" {
		return in.endAgain(ctx, view, partitions)
	}
	for _, marker := range markers {
		written, err := kadm.NewClient(in.client).WriteTxnMarkers(ctx, marker)
		written.EachPartition(func(p kadm.TxnMarkersPartitionResponse) { err = cmp.Or(err, p.Err) })
		if Denied(err) {
			return in.endAgain(ctx, view, partitions)
		}
		if err != nil {
			return fmt.Errorf("write the missing marker of %s: %w", view.id, err)
		}
	}
	return nil
}

// endAgain has the coordinator write the markers, for a user who may not. It adds the partitions
// and the id's group to an empty transaction of the same producer, and ends that like the last one.
func (in inspector) endAgain(ctx context.Context, view coordinatorView, partitions []partition) error {
	if err := ctx.Err(); err != nil {
		return err // the view may be stale by now
	}
	// Left half done, this would be aborted, and the hanging records with it. So no caller may cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), in.cluster.CommitTimeout())
	defer cancel()

	var failure error
	var added bool
	add := func(request func() error) {
		// A place that we may not write to holds nothing of ours.
		if err := retryWhileBusy(ctx, request); !Denied(err) {
			added, failure = true, cmp.Or(failure, err)
		}
	}
	for _, topic := range byTopic(slices.Values(partitions)).IntoList() {
		if topic.Topic != offsetsTopic {
			add(func() error { return in.addPartitions(ctx, view, topic) })
		}
	}
	if group := in.cluster.groupOf(view.id); group != "" {
		add(func() error { return addGroup(ctx, in.client, view.id, view.producer, group) })
	}
	if added {
		failure = cmp.Or(retryWhileBusy(ctx, func() error { return in.end(ctx, view) }), failure)
	}
	if failure != nil {
		return fmt.Errorf("end the last transaction of %s again: %w", view.id, failure)
	}
	return nil
}

func (in inspector) addPartitions(ctx context.Context, view coordinatorView, topic kadm.TopicPartitions) error {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = view.id, view.producer.id, view.epoch
	req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic.Topic, Partitions: topic.Partitions}}
	resp, err := req.RequestWith(ctx, in.client)
	if err != nil {
		return err
	}
	for _, answered := range resp.Topics {
		for _, p := range answered.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}

func (in inspector) end(ctx context.Context, view coordinatorView) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = view.id, view.producer.id, view.epoch
	req.Commit = view.state == stateCompleteCommit
	resp, err := req.RequestWith(ctx, in.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}
