package deadletter

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
)

func TestAnOrderHasOneOpenLetterAndIsHeldUntilItsReplay(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	const id = "o\x1b1" // a letter shows this escaped, and the hold needs it as it is
	sure := order(id)
	sure.InDoubt = false
	second := again(r.dead("timeout", order(id)), 1, "note", "the second")
	in.plant(r.dead("timeout", sure))
	in.plant(second, again(second, 2))

	require.Equal(t, counts{1, []total{{"USD", 1, 100, 100}}}, get[backlogSummary](in, "/summary").counts)
	assert.Equal(t, []string{id}, r.held())
	assert.Contains(t, in.scrape(), "payonce_dead_letters_stored_total 1\n")
	assert.Equal(t, second.Headers, get[detail](in, "/2").Record.kafka().Headers)

	assert.Equal(t, int64(1), post[letter](in, http.StatusOK, "/2/replay", "").ID)
	in.plant(second)
	assert.Empty(t, r.held())
	assert.Equal(t, []string{id}, r.queued())
	assert.Empty(t, get[page](in, "").Items)
	assert.Len(t, get[page](in, "?state=all").Items, 1)

	in.plant(again(second, 3, "payonce-replays", "1"))
	assert.Len(t, get[page](in, "").Items, 1, "a replay that fails again is a new letter")
}

func TestALetterAndItsHoldAreStoredAndLiftedTogether(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	records := r.orders(2)
	in.plant(records[0])
	require.NoError(t, r.db.Exec("DROP TABLE holds").Error)

	require.Error(t, in.save(t.Context(), in.incoming(records[1:])))
	post[httpserve.Problem](in, http.StatusServiceUnavailable, "/1/replay", "")
	assert.Len(t, get[page](in, "").Items, 1)
	assert.Empty(t, r.queued())
}

func TestInstancesThatRaceMakeOneLetterForAnOrder(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	instances := []*instance{r.instance(), r.instance(), r.instance()}
	for _, record := range r.orders(20) {
		var racing sync.WaitGroup
		for i, in := range instances {
			batch := in.incoming([]*kgo.Record{again(record, int64(i))})
			racing.Go(func() { assert.NoError(t, in.save(t.Context(), batch)) })
		}
		racing.Wait()
	}
	assert.Equal(t, int64(20), get[backlogSummary](instances[0], "/summary").Count)
}

func TestAReplayThatComesBackToAnOpenLetterStillCounts(t *testing.T) {
	t.Parallel()
	d := newDrive(t, 1)
	d.settle()

	record := d.r.orders(1)[0]
	d.plant(again(record, 1), again(record, 2, turnHeader, "1/0"), again(record, 3, turnHeader, "1/0"))
	assert.Equal(t, int64(1), d.settle().CameBack)
	assert.Len(t, get[page](d.instance, "").Items, 1)
	assert.Equal(t, int64(2), get[detail](d.instance, "/1").CameBackAs)
}

func TestARefusedRecordLeavesItsOrderAloneAndHasOneLetter(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	conflict := again(r.dead("conflict", order("o1")), 0, "payonce-origin", "orders/0/7")
	junk := again(&kgo.Record{Key: []byte("o1"), Value: []byte("?")}, 1, "payonce-origin", "orders/0/8")
	in.plantFirstRelease(conflict)
	post[letter](in, http.StatusOK, "/1/discard", "")
	in.plantFirstRelease(junk)

	in.plant(again(conflict, 2), again(junk, 3))
	require.Len(t, get[page](in, "?state=all").Items, 2)
	other := again(junk, 4)
	other.Value = []byte("!")
	in.plant(other, again(junk, 5, "payonce-origin", "orders/0/9"), again(conflict, 6, "payonce-replays", "1"))
	refused := get[page](in, "").Items
	require.Len(t, refused, 4)
	require.Empty(t, r.held())

	in.plant(r.orders(1)...)
	for _, l := range refused {
		post[letter](in, http.StatusOK, fmt.Sprint("/", l.ID, "/replay"), "")
	}
	assert.Equal(t, []string{"o1"}, r.held())
	assert.Len(t, get[page](in, "").Items, 1)
}

func TestASettledPaymentClosesItsLetterWithoutTheProvider(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.cfg.ReconcileInterval = time.Millisecond
	in := r.instance()
	r.work.ended.Store("o1", Failed)
	in.plant(append(r.orders(2), r.dead("conflict", order("o2")))...)
	require.Equal(t, paymentFailed, get[letter](in, "/1").Payment)

	r.work.ended.Store("o2", Succeeded)
	background(t, in.runAsLeader)
	testenv.Eventually(t, "the letter to close", func() bool { return get[letter](in, "/2").Payment == paymentPaid })
	assert.Zero(t, r.work.count("look up o2"))
	assert.Equal(t, stateOpen, get[letter](in, "/3").State)
}

func TestSeveralFirstReleaseLettersOfAnOrderEndTogether(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	for i, action := range []string{"replay", "discard", "resolve"} {
		record := r.dead("timeout", order(action))
		in.plantFirstRelease(record, again(record, 1), again(record, 2))
		body := map[string]string{"resolve": `{"outcome":"failed"}`}[action]
		post[letter](in, http.StatusOK, fmt.Sprint("/", 3*i+2, "/", action), body)
		require.Empty(t, get[page](in, "").Items)
	}
	assert.Equal(t, []string{"replay"}, r.queued())
}

func TestNoLetterVanishesWhenTheSequenceStartsAgain(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		require.Empty(t, os.Getenv("PAYONCE_TEST_REQUIRE_REAL"), "PAYONCE_TEST_DATABASE is not set")
		t.Skip("only PostgreSQL has sequences: set PAYONCE_TEST_DATABASE")
	}
	r := newStoreRig(t)
	in := r.instance()
	records := r.orders(6)
	in.plant(records[:3]...)
	require.NoError(t, r.db.Exec("ALTER TABLE dead_letters ALTER COLUMN id RESTART").Error)
	in.plant(records[3:]...)
	assert.Equal(t, int64(6), get[backlogSummary](in, "/summary").Count)

	require.NoError(t, r.db.Exec("ALTER TABLE dead_letters ALTER COLUMN id RESTART WITH 1000").Error)
	in.plant(r.dead("timeout", order("later")))
	assert.GreaterOrEqual(t, get[page](in, "").Items[0].ID, int64(1000), "a sequence that was set ahead stays ahead")
}

func TestBytesWithoutALetterComeBackIntoView(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	records := r.orders(40)
	records[0] = again(records[0], 0, "payonce-history", "2026-01-31T12:00:00Z payment-retry-1 timeout")
	in.plantFirstRelease(records...)
	require.NoError(t, r.db.Exec("DELETE FROM dead_letters WHERE id <> 5").Error)

	background(t, in.runAsLeader)
	in.awaitOpen(40)
	in.plant(records...)
	assert.Len(t, get[page](in, "?state=all").Items, 40)
	assert.ElementsMatch(t, keysOf(records), r.held())
	l := get[page](in, "?order_id=o1").Items[0]
	assert.Equal(t, []any{"timeout", int64(100), "2026-01-31"}, []any{l.Cause, l.Amount, l.DeadAt.Time().Format(time.DateOnly)})
	post[letter](in, http.StatusOK, fmt.Sprint("/", l.ID, "/replay"), `{"allow_old":true}`)
}
