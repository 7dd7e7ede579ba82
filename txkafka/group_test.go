package txkafka_test

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

func TestMembersJoinAndLeaveUnderBacklog(t *testing.T) {
	r := newRig(t, 12)
	random := rand.New(rand.NewPCG(1, 2))
	slowEcho := func(msg *message.Message) ([]*message.Message, error) {
		time.Sleep(time.Duration(number(msg.Payload)*7%20) * time.Millisecond) // so they finish out of order
		return r.echo(msg)
	}
	// Some rounds use few keys, which leaves partitions idle.
	keys := []int{1000, 5, 300}

	var members []*member
	for round := range 9 {
		count := keys[round%len(keys)]
		r.produce(min(1500, 40*count), func(n int) string { return strconv.Itoa(n % count) })
		if len(members) == 3 {
			leaving := random.IntN(len(members))
			members[leaving].stop()
			members = append(members[:leaving], members[leaving+1:]...)
		}
		joined := r.join(slowEcho, func(c *txkafka.Config) { c.MaxInFlight, c.ShutdownGrace = 8, time.Millisecond })
		members = append(members, joined)
		testenv.Eventually(t, "the new member to commit", func() bool {
			r.produce(12, nil) // whichever partitions it gets, they have work
			return joined.metric("payonce_consumer_commits_total", "committed") > 0
		})
	}

	for _, m := range members {
		m.stop()
		require.Zero(t, m.metric("payonce_consumer_offset_resets_total"))
	}
	r.join(r.echo)
	r.requireEachOnce()
}

func TestAnAckAfterThePartitionLeftCountsForNothing(t *testing.T) {
	r := newRig(t, 2)
	r.produce(40, nil)

	var interrupted atomic.Int64
	release := make(chan struct{})
	first := r.join(func(msg *message.Message) ([]*message.Message, error) {
		select {
		case <-msg.Context().Done():
			interrupted.Add(1)
			<-release // a handler that ignores its context, and succeeds much later
		case <-release:
		}
		return r.echo(msg)
	})
	letGo := sync.OnceFunc(func() { close(release) })
	t.Cleanup(letGo)
	testenv.Eventually(t, "all in flight", func() bool { return first.metric("payonce_consumer_in_flight") == 40 })

	second := r.join(r.echo)
	testenv.Eventually(t, "a partition to move", func() bool { return interrupted.Load() > 0 })
	r.awaitOutputs(1)
	second.stop() // and so the partition comes back
	letGo()
	r.requireEachOnce()
}

func TestAMemberThatWasThrownOutCommitsNothing(t *testing.T) {
	r := newRig(t, 1)
	r.produce(20, nil)

	release := make(chan struct{})
	m := r.join(func(msg *message.Message) ([]*message.Message, error) {
		select {
		case <-release:
		case <-msg.Context().Done():
		}
		return r.echo(msg)
	}, func(c *txkafka.Config) {
		c.Client = append(c.Client, kgo.SessionTimeout(18*time.Second)) // so that it is slow to notice
		c.ShutdownGrace = testenv.Patience
	})
	testenv.Eventually(t, "all in flight", func() bool { return m.metric("payonce_consumer_in_flight") == 20 })

	groups, err := r.admin.DescribeGroups(t.Context(), r.group)
	require.NoError(t, err)
	m.drain() // or, should it notice after all, it could rejoin and rightly commit
	r.expel(groups[r.group].Members[0].MemberID)
	r.join(r.echo)
	r.awaitOutputs(20)

	close(release)
	testenv.Eventually(t, "its handlers to end", func() bool { return m.metric("payonce_consumer_in_flight") == 0 })
	m.stop()
	require.Zero(t, m.metric("payonce_consumer_commits_total", "committed"))
	r.requireEachOnce()
}

func (r *rig) expel(memberID string) {
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.Members = r.group, []kmsg.LeaveGroupRequestMember{{MemberID: memberID}}
	resp, err := req.RequestWith(r.t.Context(), testenv.Client(r.t, r.kafka))
	require.NoError(r.t, err)
	require.Zero(r.t, resp.Members[0].ErrorCode)
}

func TestAPositionThatTheLogNoLongerHasIsReported(t *testing.T) {
	for name, c := range map[string]struct{ position, deleteTo, want int64 }{
		"deleted by retention": {position: 5, deleteTo: 12, want: 8},
		"beyond the end":       {position: 500, want: 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.produce(20, nil)
			at := func(offset int64) kadm.Offsets {
				return kadm.Offsets{r.in: {0: {Topic: r.in, At: offset, LeaderEpoch: -1}}}
			}
			require.NoError(t, r.admin.CommitAllOffsets(t.Context(), r.group, at(c.position)))
			_, err := r.admin.DeleteRecords(t.Context(), at(c.deleteTo))
			require.NoError(t, err)

			m := r.join(r.echo)
			r.awaitNoLag()
			require.Len(t, r.awaitOutputs(int(c.want)), int(c.want))
			require.EqualValues(t, 1, m.metric("payonce_consumer_offset_resets_total"))
		})
	}
}

func TestThePositionWaitsForAWriteThatFails(t *testing.T) {
	r := newRig(t, 1)
	r.out = r.kafka.Name("late")
	r.produce(10, nil)

	m := r.join(r.echo)
	testenv.Eventually(t, "failed commits", func() bool {
		return m.metric("payonce_consumer_commits_total", "aborted")+m.metric("payonce_consumer_commits_total", "unknown") > 0
	})
	require.LessOrEqual(t, r.committed()[0].At, int64(0))

	testenv.Topics(t, r.kafka, 1, "late")
	r.requireEachOnce()
}
