package order

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/testenv"
)

// idsAfter returns the ids that follow the last of those seen.
func (in *instance) idsAfter(seen []string) []string {
	in.t.Helper()
	query := "/v1/orders?limit=1000"
	if len(seen) > 0 {
		query += "&after=" + seen[len(seen)-1]
	}
	return idsOf(decode[struct{ Items []answer }](in.t, in.fetch(query), http.StatusOK).Items)
}

func TestAReaderMissesNoOrderOfSeveralInstances(t *testing.T) {
	t.Parallel()
	const instances, each = 4, 25
	p := newParts(t)
	var writers sync.WaitGroup
	for i := range instances {
		in := p.instance()
		writers.Go(func() {
			for n := range each {
				assert.Equal(t, http.StatusAccepted, in.post(fmt.Sprint(i, "-", n), sample).Code)
			}
		})
	}
	done := make(chan struct{})
	go func() { writers.Wait(); close(done) }()

	reader := p.instance()
	var followed []string
	var newestFirst [][]string
	for writing := true; writing; {
		select {
		case <-done:
			writing = false
		default:
		}
		followed = append(followed, reader.idsAfter(followed)...)
		newestFirst = append(newestFirst, idsOf(decode[struct{ Items []answer }](t, reader.fetch("/v1/orders?order=desc&limit=5"), http.StatusOK).Items))
	}
	all := idsOf(reader.all(""))
	require.Len(t, all, instances*each)
	assert.Equal(t, all, followed)
	for _, page := range newestFirst {
		if slices.Reverse(page); len(page) > 0 {
			first := slices.Index(all, page[0])
			require.Equal(t, all[first:first+len(page)], page, "an order has appeared inside a page that was read")
		}
	}
}

func TestAFrozenInstanceNeitherStopsTheOthersNorCommitsBehindThem(t *testing.T) {
	testenv.NeedPostgres(t) // SQLite has one writer at a time, frozen or not
	t.Parallel()
	p := newParts(t)
	frozen, other := p.instance(), p.instance()
	var seen []string
	err := p.deps.DB.Write(t.Context(), func(tx *gorm.DB) error {
		_, err := frozen.intake.write(tx, []submission{{key: "frozen", content: content{CustomerID: "c1", Currency: "USD", CaptureMethod: "automatic"}}})
		require.NoError(t, err)
		other.place("other", sample)
		seen = other.idsAfter(nil)
		return nil
	})
	assert.Error(t, err, "its client is told to try again")
	frozen.place("frozen", sample)
	assert.Equal(t, idsOf(other.all("")), append(seen, other.idsAfter(seen)...))
}

func TestIDsGoUpEvenIfTheDatabasesClockIsSetBack(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	began := time.Now().Truncate(time.Millisecond)
	first := in.place("first", sample)
	assert.WithinRange(t, first.CreatedAt, began, time.Now().Add(time.Millisecond))

	// The last order was stored an hour ahead of what the clock says now, and at the very end of a millisecond.
	p.exec(`UPDATE order_clock SET tick = (tick / 4096 + 3600000) * 4096 + 4094`)
	orders := []answer{first, in.place("second", sample), p.instance().place("third", sample)}
	assert.Equal(t, orders, in.all(""))
	assert.Equal(t, first.CreatedAt.Add(time.Hour), orders[1].CreatedAt)
	assert.Equal(t, orders[2:], in.all("created_from="+first.CreatedAt.Add(time.Hour+time.Millisecond).Format(time.RFC3339Nano)))
}
