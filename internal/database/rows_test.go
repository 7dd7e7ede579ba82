package database_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

type sample struct {
	N    int64
	Text string
	Data database.Blob
	At   time.Time
	Flag bool
}

func sampleRows(samples ...sample) clause.Expression {
	return database.Rows(samples,
		database.Int64("n", func(s sample) int64 { return s.N }),
		database.Text("text", func(s sample) string { return s.Text }),
		database.Bytes("data", func(s sample) []byte { return s.Data }),
		database.Time("at", func(s sample) time.Time { return s.At }),
		database.Bool("flag", func(s sample) bool { return s.Flag }),
	)
}

func TestRowsKeepTheirValues(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.DatabaseURL(t))
	types := "data BLOB, at TIMESTAMP"
	if db.Postgres() {
		types = "data bytea, at timestamptz"
	}
	require.NoError(t, db.Exec(`CREATE TABLE samples (n bigint PRIMARY KEY, text text, flag boolean, `+types+`)`).Error)
	insert := func(samples ...sample) {
		require.NoError(t, db.Exec(`INSERT INTO samples (n, text, data, at, flag)
			SELECT * FROM ? AS new WHERE true ON CONFLICT DO NOTHING`, sampleRows(samples...)).Error)
	}
	at := time.Date(2030, 1, 2, 3, 4, 5, 678901000, time.UTC)
	want := []sample{
		{N: math.MinInt64, Text: `? @name $1 '"{a,b}\ NULL é`, Data: database.Blob{0, 0xff}, At: at, Flag: true},
		{N: 1, Text: "", Data: database.Blob{}, At: at.Truncate(time.Second)},
		{N: 2, Text: "2030-01-02 03:04:05", Data: nil},
		{N: math.MaxInt64, Text: "007", At: at},
	}
	insert()
	insert(want[:3]...)
	insert(sample{N: math.MaxInt64, Text: "007", At: at.Add(999).In(time.FixedZone("east", 3600))}, sample{N: 1})

	var got []sample
	require.NoError(t, db.Raw(`SELECT * FROM samples ORDER BY n`).Scan(&got).Error)
	assert.Equal(t, want, got)

	var later int
	require.NoError(t, db.Raw(`SELECT count(*) FROM samples WHERE at > ?`, want[1].At).Scan(&later).Error)
	assert.Equal(t, 2, later, "stored times compare with plain arguments")

	var changed []int64
	require.NoError(t, db.Raw(`UPDATE samples SET text = new.text || @suffix FROM @rows AS new
		WHERE samples.n = new.n AND samples.n > @above RETURNING samples.n`,
		map[string]any{"suffix": "!", "rows": sampleRows(sample{N: 1}, sample{N: 2}, sample{N: 3}), "above": 1}).Scan(&changed).Error)
	assert.Equal(t, []int64{2}, changed)
}
