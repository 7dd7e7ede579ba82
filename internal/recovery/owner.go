package recovery

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
)

// owner is a record of kafka.OwnersTopic, whose key is a service. It names the one database that the service may use with
// these topics. Two deployments on one set of topics would share out the orders, and each would lack the other's ledger.
type owner struct {
	Identity  string `json:"database"`
	ClaimedMs int64  `json:"claimed_ms"`
	// Count is one that the database has reached. Unlike the relay's own, it does not expire with a group's offsets.
	Count int64 `json:"count"`
}

// newestOwners is how far back readOwner looks first. Compaction leaves the newest records alone, so there can be many.
const newestOwners = 1000

// readOwner returns the zero owner if the topic has no record of the service.
func (s Store) readOwner(ctx context.Context) (owner, error) {
	found, whole, err := s.readOwnerAmong(ctx, newestOwners)
	if err == nil && found.Identity == "" && !whole {
		found, _, err = s.readOwnerAmong(ctx, 1<<62)
	}
	return found, err
}

func (s Store) readOwnerAmong(ctx context.Context, newest int64) (found owner, whole bool, err error) {
	// What a record says is true even if its transaction was aborted. So there is no need to wait for an open one.
	reader, err := s.Relay.Kafka.NewReader(s.ownersTopic(), kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	if err != nil {
		return found, false, err
	}
	defer reader.Close()
	from, err := reader.Ends(ctx)
	if err != nil {
		return found, false, err
	}
	whole = true
	for partition := range from {
		from[partition] -= newest
		whole = whole && from[partition] <= 0
	}
	err = reader.Read(ctx, from, func(record *kgo.Record) (done bool) {
		var o owner
		if string(record.Key) == s.Service && json.Unmarshal(record.Value, &o) == nil && o.Identity != "" {
			found = o
		}
		return false
	})
	return found, whole, err
}

func (s Store) ownersTopic() string { return s.Relay.Kafka.Name(kafka.OwnersTopic) }

// ownerRecord says that the topics are this database's.
func (s Store) ownerRecord(ctx context.Context) (outbox.Event, error) {
	st, err := s.read(ctx)
	if err != nil {
		return outbox.Event{}, err
	}
	value, err := json.Marshal(owner{st.identity, st.claimedMs, st.count.Stamped})
	return outbox.Event{Topic: s.ownersTopic(), Key: []byte(s.Service), Value: value}, err
}

// claimTopics writes the owner's record at once, where addHeartbeat leaves it to the relay.
func (s Store) claimTopics(ctx context.Context, client *kgo.Client) error {
	event, err := s.ownerRecord(ctx)
	if err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: event.Topic, Key: event.Key, Value: event.Value}).FirstErr(); err != nil {
		return fmt.Errorf("write to %s: %w", event.Topic, err)
	}
	return nil
}

// succeed takes the topics from the database that they belong to, which no service can use with them afterwards.
func (s Store) succeed(ctx context.Context, client *kgo.Client, former owner) error {
	err := s.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE recovery_stores SET claimed_ms = ? WHERE service = ?`, former.ClaimedMs, s.Service).Error
	})
	if err != nil {
		return err
	}
	return s.claimTopics(ctx, client)
}

// addHeartbeat gives the relay a batch to send, and so moves the count. It takes a record, because
// an offset that is committed outside a transaction could arrive late, and take the count back.
func (s Store) addHeartbeat(ctx context.Context) error {
	event, err := s.ownerRecord(ctx)
	if err != nil {
		return err
	}
	defer s.Outbox.Wake()
	return s.DB.Write(ctx, func(tx *gorm.DB) error { return s.Outbox.Add(tx, event) })
}

// TakeOver gives the topics to this database if they belong to another, and mends nothing. It is for a demo that
// follows another on the same topics. No relay may be active.
func (s Store) TakeOver(ctx context.Context) error {
	client, err := s.Relay.Kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	_, seen, alarm, err := s.diagnose(ctx, client)
	if err != nil || alarm == nil || alarm.Cause != OtherDatabase {
		return err
	}
	// The last demo may have died within a commit, which would move Kafka's count after we have read it.
	return s.Outbox.Suspend(ctx, s.Relay, func(ctx context.Context) error {
		if _, seen, _, err = s.diagnose(ctx, client); err != nil {
			return err
		}
		if err := s.accept(ctx, seen); err != nil {
			return err
		}
		return s.claimTopics(ctx, client)
	})
}
