package kafka

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafkaclient"
)

// Rights is what Kafka calls authorized operations: one bit for each thing that we may do to a topic or the cluster.
type Rights int32

// The operations that we ask about.
const (
	Read  = kmsg.ACLOperationRead
	Write = kmsg.ACLOperationWrite
	Alter = kmsg.ACLOperationAlter
)

const untoldRights Rights = math.MinInt32

// Known reports whether the cluster has told us. Some that are not Apache Kafka do not.
func (r Rights) Known() bool { return r != untoldRights }

// Allows is false for rights that are not known.
func (r Rights) Allows(operation kmsg.ACLOperation) bool { return r&(1<<operation) != 0 }

// ErrDenied is a Probe's answer for a right that we lack.
var ErrDenied = errors.New("not authorized")

// A Probe finds out whether we have a right that Kafka does not list. It sends a request that needs
// the right and can have no effect. Kafka checks the right first, so its error gives the answer.
type Probe func(ctx context.Context, broker kmsg.Requestor, name string) (errorCode int16, err error)

// ReadGroup sends the heartbeat of a member that does not exist.
func ReadGroup(ctx context.Context, broker kmsg.Requestor, group string) (int16, error) {
	// Not every implementation checks a heartbeat's right to a group that does not exist yet. Read includes Describe.
	if code, err := DescribeGroup(ctx, broker, group); err != nil || code == kerr.GroupAuthorizationFailed.Code {
		return code, err
	}
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.Generation = group, "payonce-doctor", -1
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return 0, err
	}
	return resp.ErrorCode, nil
}

// DescribeGroup describes the group.
func DescribeGroup(ctx context.Context, broker kmsg.Requestor, group string) (int16, error) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{group}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return 0, err
	}
	if len(resp.Groups) == 0 {
		return 0, errors.New("the answer names no group")
	}
	return resp.Groups[0].ErrorCode, nil
}

// WriteTransaction aborts the transaction of a producer that does not exist. Kafka counts its
// producers up from 0, and turns down any but the one that holds the id.
func WriteTransaction(ctx context.Context, broker kmsg.Requestor, id string) (int16, error) {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID = id, math.MaxInt64
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return 0, err
	}
	return resp.ErrorCode, nil
}

// Try returns nil if we have the right, and ErrDenied if not. It takes a full name.
//
// It goes from broker to broker instead of asking for the coordinator. That question would make a new
// cluster create its internal topics, with whatever settings it has at the moment.
func (p Probe) Try(ctx context.Context, client *kgo.Client, name string) error {
	if len(client.DiscoveredBrokers()) == 0 {
		if _, err := kadm.NewClient(client).ListBrokers(ctx); err != nil {
			return err
		}
	}
	unanswered := errors.New("the cluster lists no broker")
	for _, broker := range client.DiscoveredBrokers() {
		code, err := p(ctx, broker, name)
		if err != nil {
			return err
		}
		switch answer := kerr.TypedErrorForCode(code); answer {
		case nil, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.GroupIDNotFound, kerr.InvalidProducerIDMapping:
			return nil
		case kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress:
			unanswered = nil // Apache Kafka has checked the right by now, but others may leave that to the coordinator
		default:
			if kafkaclient.Denied(answer) {
				return ErrDenied
			}
			return answer
		}
	}
	return unanswered
}
