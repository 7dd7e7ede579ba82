package audit

import (
	"context"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

// releasedDatabase has the migrations whose names match a pattern.
func releasedDatabase(t *testing.T, pattern string) *database.DB {
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	released := fstest.MapFS{}
	names, err := fs.Glob(migrations, "migrations/*/"+pattern)
	require.NoError(t, err)
	for _, name := range names {
		data, err := fs.ReadFile(migrations, name)
		require.NoError(t, err)
		released[name] = &fstest.MapFile{Data: data}
	}
	require.NoError(t, db.Migrate(t.Context(), serviceName, released))
	return db
}

func TestOrdersThatTheFirstReleaseLeftUnjudgedAreJudgedAgain(t *testing.T) {
	t.Parallel()
	db := releasedDatabase(t, "00001_*")
	skipped, finished := seenAt(accepted), seenAt(accepted, ordered, completed, charged)
	skipped.id, skipped.waitingAt = "skipped", unjudged
	for _, o := range []*orderRecord{skipped, finished} {
		c := coder{bytes: []byte{1}}
		o.layout(&c, 1)
		require.NoError(t, db.Exec(`INSERT INTO audit_orders (id, dossier, closed_at) VALUES (?, ?, 1000)`, o.id, c.bytes).Error)
	}

	require.NoError(t, Migrate(t.Context(), db))
	due, err := store{db}.queued(t.Context(), judgeAt, 1, 10)
	require.NoError(t, err)
	require.Len(t, due, 1)
	assert.Equal(t, skipped, due[0].orderRecord)
	assert.Zero(t, due[0].next.closed, "it must not be pruned first")
}

func TestAReleasedCheckpointIsReadAndWrittenAsItWas(t *testing.T) {
	t.Parallel()
	const released = `{"saved_at":1767000009000,"sources":{` +
		`"order-api":{"through":1767000008000,"readable_since":1767000000000,"head_id":"b","swept_id":"a"},` +
		`"provider":{"through":1767000007000,"readable_since":0,"error":"away","head_time":1767000006000,"swept_time":1767000005000},` +
		`"topics":{"through":1767000008500,"readable_since":1767000000000,"next":{"1":{"0":7}},"passed":{"1":{"0":6}},"blind_before":{"3":1766000000000}}},` +
		`"stages":{"0":{"count":2,"undecodable":0,"sums":{"USD":3998},"delays":{"12":2}}},` +
		`"places":{"orders":1},"findings":{"lost":1},"doubts":3,"uncopied":4,"pruned_before":1765000000000}`
	c, err := decodeCheckpoint(released)
	require.NoError(t, err)
	assert.EqualValues(t, 1767000007000, c.watermark())
	written, err := c.encode()
	require.NoError(t, err)
	assert.Equal(t, released, written)
}

func TestStoredFindingsAboutOtherSystemsChargesClearAndTheRestGetAmounts(t *testing.T) {
	t.Parallel()
	db := releasedDatabase(t, "0000[1-3]_*")
	tx := db.WithContext(t.Context())
	stored := func(id string, version byte, by origin, named bool, stages ...stage) {
		o := seenAt(append(stages, charged)...)
		o.id, o.hasNamedIntent, o.first(charged).origin = id, named, by
		o.suspicions = []suspicion{{kind: chargedWithoutOrder, stage: charged, since: 1000, raised: 2000, confirmed: true}}
		o.findings = []Finding{{Kind: chargedWithoutOrder, Stage: "charged", Detail: "as released", FoundAt: millis.Time(3000).Time()}}
		c := coder{bytes: []byte{version}}
		o.layout(&c, version)
		require.NoError(t, tx.Exec(`INSERT INTO audit_orders (id, dossier) VALUES (?, ?)`, id, c.bytes).Error)
		require.NoError(t, tx.Exec(`INSERT INTO audit_findings VALUES (?, ?, 'charged', 'as released', 3000)`, id, chargedWithoutOrder).Error)
	}
	stored("first-release", 1, originOurs, false) // which stored no origin
	stored("outside", 2, originOutside, false)
	stored("bare", 3, originBare, false)
	stored("named", 2, originOurs, true)
	stored("with-a-result", 1, originOurs, false, completed)
	require.NoError(t, tx.Exec(`UPDATE audit_checkpoint SET state = ?`,
		`{"sources":{"order-api":{"through":9000},"provider":{"through":9000},"topics":{"through":9000}},`+
			`"stages":{"4":{"count":5,"sums":{"USD":25},"delays":{}}},"findings":{"charged_without_order":5}}`).Error)

	require.NoError(t, Migrate(t.Context(), db))
	s := &Service{cfg: testenv.Defaults[Config](t), store: store{db}}
	for range 2 { // as after a restart
		require.NoError(t, db.WithLock(t.Context(), serviceName, func(ctx context.Context, session *database.Session) error {
			state, err := s.store.checkpoint(ctx)
			require.NoError(t, err)
			w := &writer{Service: s, session: session, state: state, pace: s.newPace()}
			require.NoError(t, w.requeueStored(ctx))
			return w.commit(ctx, []batch{{observations: []observation{{orderID: "bare", event: event{stage: charged, intent: "charged"}}}}})
		}))
		r, err := s.makeReport(t.Context())
		require.NoError(t, err)
		require.Len(t, r.Findings(), 2)
		for i, id := range []string{"named", "with-a-result"} {
			assert.Equal(t, id, r.ChargedWithoutOrder[i].OrderID)
			assert.Equal(t, "charged_without_order.charged."+id, r.ChargedWithoutOrder[i].ID)
			assert.EqualValues(t, 5, r.ChargedWithoutOrder[i].Amount)
			assert.EqualValues(t, 3000, r.ChargedWithoutOrder[i].FoundAt.UnixMilli())
		}
		assert.Equal(t, map[string]int64{"USD": 10}, r.AtRisk)
		charges := r.Stages[len(r.Stages)-1]
		assert.EqualValues(t, 2, charges.Count)
		assert.Equal(t, map[string]int64{"USD": 10}, charges.Sums)
	}
}
