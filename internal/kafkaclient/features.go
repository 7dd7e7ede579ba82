package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// ErrTooOld marks a cluster whose transactions cannot keep the guarantees.
var ErrTooOld = errors.New("the cluster is too old: it must be Apache Kafka 3.7 or later, or have the same transactions")

// features is what a cluster's transactions can do.
type features struct {
	// transactionVersion is the finalized level of transaction.version, and 0 where there is none.
	transactionVersion int16
	// release is as in Version.
	release string
	// describable is set if the cluster can say which transactions are open, and how an id's last one ended (KIP-664).
	describable bool
	// takesMarkers is set if the cluster lets clients send WriteTxnMarkers. Some managed ones do not.
	takesMarkers bool
}

// v2 reports whether the cluster adds partitions and groups to a transaction by
// itself, and moves the epoch on at every commit (KIP-890).
func (f features) v2() bool { return f.transactionVersion >= 2 }

// CheckFeatures fails with ErrTooOld for a cluster that lacks what we rely on.
func CheckFeatures(ctx context.Context, client *kgo.Client) error {
	_, err := askFeatures(ctx, client)
	return err
}

// Version is what a cluster says of its software.
type Version struct {
	// Release is that of the Apache Kafka whose metadata the broker understands, such as "4.3". It is "" for a cluster
	// that runs on ZooKeeper, for most other implementations, and for a release that franz-go does not know yet.
	Release            string
	TransactionVersion int16
}

// AskVersion fails as CheckFeatures does.
func AskVersion(ctx context.Context, client *kgo.Client) (Version, error) {
	f, err := askFeatures(ctx, client)
	return Version{f.release, f.transactionVersion}, err
}

func askFeatures(ctx context.Context, client *kgo.Client) (features, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = ClientID, "1"
	resp, err := req.RequestWith(ctx, client)
	if err == nil && len(resp.ApiKeys) == 0 {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return features{}, fmt.Errorf("ask Kafka for its features: %w", err)
	}
	versions := kversion.FromApiVersionsResponse(resp)
	has := func(key kmsg.Key, version int16) bool {
		newest, ok := versions.LookupMaxKeyVersion(key.Int16())
		return ok && newest >= version
	}

	switch {
	case !has(kmsg.InitProducerID, 0) || !has(kmsg.EndTxn, 0):
		return features{}, fmt.Errorf("%w (it has no transactions)", ErrTooOld)
	case !has(kmsg.TxnOffsetCommit, 3):
		return features{}, fmt.Errorf("%w (it lacks TxnOffsetCommit v3, which fences a consumer that has lost its partitions)", ErrTooOld)
	case !has(kmsg.OffsetFetch, 7):
		return features{}, fmt.Errorf("%w (it lacks OffsetFetch v7, which waits for open transactions)", ErrTooOld)
	// No broker tells its release. Apache Kafka got OffsetFetch v9 in 3.7, together with the check of late
	// offset commits (KAFKA-15449). Other implementations number their requests as they like, so the rule
	// is kept to brokers that have two requests which only Apache Kafka's own design needs.
	case has(kmsg.WriteTxnMarkers, 0) && has(kmsg.AlterReplicaLogDirs, 0) && !has(kmsg.OffsetFetch, 9):
		return features{}, fmt.Errorf("%w (it would accept an offset commit that arrives after its transaction)", ErrTooOld)
	}

	f := features{
		describable:  has(kmsg.DescribeProducers, 0) && has(kmsg.DescribeTransactions, 0) && has(kmsg.ListTransactions, 0),
		takesMarkers: has(kmsg.WriteTxnMarkers, 0),
	}
	for _, feature := range resp.FinalizedFeatures {
		if feature.Name == "transaction.version" {
			f.transactionVersion = feature.MaxVersionLevel
		}
	}
	for _, feature := range resp.SupportedFeatures {
		if feature.Name == "metadata.version" { // a description begins like "4.3-IV0"
			f.release, _, _ = strings.Cut(kversion.FeatureLevelDescription(feature.Name, feature.MaxVersion), "-")
		}
	}
	return f, nil
}

func (c Cluster) features(ctx context.Context) (features, error) {
	client, err := c.NewClient()
	if err != nil {
		return features{}, err
	}
	defer client.Close()
	return askFeatures(ctx, client)
}

// versions caps the requests that we build ourselves at the last versions that
// name topics. Capping TxnOffsetCommit at 4 also keeps the client on the first
// transaction protocol, so that it and we agree on who registers the group.
func (f features) versions() *kversion.Versions {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), 9)
	versions.SetMaxKeyVersion(int16(kmsg.OffsetFetch), 7) // the last that has one group, and so one form of request and answer
	versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 5)
	if !f.v2() {
		versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 4)
		versions.SetMaxKeyVersion(int16(kmsg.EndTxn), 4)
	}
	return versions
}
