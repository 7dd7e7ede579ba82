package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/kafka"
)

// checkOwners refuses to pour one deployment's orders into another's database.
func (r *recovery) checkOwners(ctx context.Context) error {
	if !r.OrderDatabaseNamed {
		if apart, err := r.databasesApart(ctx); err != nil || apart {
			return cmp.Or(err, errors.New("the order service has a database of its own: give that as --order-database, and the payment service's as --database"))
		}
	}
	for s, group := range map[*side]string{r.order: kafka.StatusGroup, r.payments: kafka.PaymentGroup} {
		known := slices.Sorted(maps.Keys(s.state.topics))
		if len(known) > 0 && !slices.Contains(known, s.ownersTopic()) && !r.ReplaceDatabase {
			return fmt.Errorf("the %s database was last used with other topics, such as %s: check --topic-prefix and the database's URL", s.Service, known[0])
		}
		// A deployment whose producers all write to Kafka has no order service, and so leaves that side unused.
		unused := s.state.claimedMs == 0 && s.seen.owner.Identity == "" && (s == r.payments || r.OrderDatabaseNamed)
		if (s.ownedByOther() || unused) && !r.ReplaceDatabase {
			return fmt.Errorf("this is not the database that the %s service has last used with these topics: check its URL; "+
				"if that database is lost and this one is to take its place, add --replace-database", s.Service)
		}
		// A service that raised an alarm here uses this database. Any other member of the group uses the one that we would replace.
		if s.ownedByOther() && len(s.state.alarms) == 0 {
			if err := r.awaitNoMembers(ctx, r.kafka.Name(group)); err != nil {
				return fmt.Errorf("the topics belong to another %s database: %w", s.Service, err)
			}
		}
	}
	return nil
}

// databasesApart reports whether one of the two services uses another database than the one that we were given.
func (r *recovery) databasesApart(ctx context.Context) (bool, error) {
	orders, ledger := r.order.seen.owner.Identity, r.payments.seen.owner.Identity
	if orders != "" && ledger != "" {
		return orders != ledger && (orders != r.order.state.identity || ledger != r.payments.state.identity), nil
	}
	// A wipe takes the owners too. Then it shows in rows that tell of a service which has never used this database.
	used, tells := r.payments, func(payment Row) bool { return payment.KeyHash != "" }
	if r.payments.state.claimedMs == 0 {
		used, tells = r.order, Row.ended
	}
	if !used.has(KafkaLost) || r.order.state.claimedMs != 0 && r.payments.state.claimedMs != 0 {
		return false, nil
	}
	told := errors.New("found")
	err := used.table.Scan(ctx, time.UnixMilli(0), func(rows []Row) error {
		if slices.ContainsFunc(rows, tells) {
			return told
		}
		return nil
	})
	if errors.Is(err, told) {
		return true, nil
	}
	return false, err
}

// awaitNoMembers waits because a process that was killed stays in its group until its session ends.
func (r *recovery) awaitNoMembers(ctx context.Context, group string) error {
	return tryFor(ctx, r.kafka.Cluster().SessionTimeout+3*time.Second, func() error {
		groups, err := kadm.NewClient(r.client).DescribeGroups(ctx, group)
		if err = cmp.Or(err, groups.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		if len(groups[group].Members) > 0 {
			return fmt.Errorf("a running service reads them in group %s: stop it if this database is to replace its own, or else check --database", group)
		}
		return nil
	})
}
