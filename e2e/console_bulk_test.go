package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestConsoleReplaysInBulk(t *testing.T) {
	t.Parallel()
	const broken, undecodable = 70, 30
	p, b := startWithConsole(t)
	for i := range undecodable { // these come first, where they could stop a job before it reaches any order
		testenv.Produce(t, p.Kafka, &kgo.Record{Topic: p.Kafka.Name(rig.Orders), Key: fmt.Append(nil, "junk-", i), Value: []byte("not Avro")})
	}
	testenv.Eventually(t, "the undecodable letters", func() bool { return len(p.Letters("")) == undecodable })
	junk := p.Letters("")[0]
	orders := p.PlaceMany(broken, check.Broken)
	testenv.Eventually(t, "all letters", func() bool { return len(p.Letters("")) == broken+undecodable })
	const submit, closeDialog = "dialog [type=submit]", "dialog .actions [type=button]"

	b.row("a filter that is typed counts, and at most 0 is refused", func(t *testing.T, b *browser) {
		b.open("#/dead-letters")
		b.see("#letters", "Discard in bulk", p.Letters("")[0].OrderID) // the newest letter, which need not be the last order's
		b.fill("[name=order_id]", strings.ToUpper(orders[0].ID))
		b.mouse(".discard-many", 1)
		b.see("dialog", "order "+strings.ToUpper(orders[0].ID), "Dry run: 1 letter")
		b.await(`document.querySelectorAll('#letters tbody tr').length === 1`)
		for _, typed := range []string{"0", "ten"} {
			b.fill("dialog [name=limit]", "1")
			b.see("dialog", "Dry run")
			b.fill("dialog [name=limit]", typed)
			b.see("dialog", "1 or more")
			assert.True(t, b.has(submit+":disabled"))
		}
		b.click(closeDialog)
	})

	b.row("the discard dialog says what will happen, and a discard is no try", func(t *testing.T, b *browser) {
		b.click("#letters td .discard")
		b.see("dialog", "fails its order for good")
		b.sign("Ann", "a test order")
		p.RequireFailedUncharged(orders[0])
		b.open("#/orders/" + orders[0].ID)
		b.see(".story", "Try 3", "Discarded", "Failed")
		assert.NotContains(t, evaluate[string](b, `document.querySelector('.story').innerText`), "Try 4")

		b.open("#/dead-letters/" + junk.ID)
		b.click(".discard")
		b.see("dialog", "No order fails")
		b.click(closeDialog)
	})

	b.row("against a broken provider a replay stops early, and its counts stay true", func(t *testing.T, b *browser) {
		b.open("#/dead-letters")
		b.click(".replay-many")
		b.see("dialog", "Dry run: 69 letters", "a replay cannot use them: 30")
		b.sign("Bob", "the issuer says that it is back")
		b.see("#jobs", "stopped itself")
		sent := len(p.Letters("state=replayed"))
		require.LessOrEqual(t, sent, 50)
		b.see("#jobs", fmt.Sprintf("%d of 69 sent, %[1]d came back", sent))
		assert.False(t, b.has("#jobs .good"))
	})

	b.row("a stopped job, and a letter that came back, can be followed", func(_ *testing.T, b *browser) {
		b.click("#jobs td a")
		b.see("main", "stopped itself", "30 that a replay cannot use")
		b.click("#from_job")
		b.click("#letters td a")
		b.see("#failure", "Came back from", "which Job 1 replayed")
		later := evaluate[string](b, `location.hash`)
		b.click("#failure a")
		b.see("#history", "by Bob, in Job 1")
		b.click("#failure a")
		b.await(fmt.Sprintf(`location.hash === %q`, later))
	})

	b.row("a replay is done only when its orders are", func(t *testing.T, b *browser) {
		p.Provider.SetFaults(`{"healed": true}`)
		last := p.Letters("")[0].OrderID
		var trap *rig.Trap
		for _, o := range orders {
			if o.ID == last {
				trap = p.Trap(rig.Confirm, o)
			}
		}
		b.open("#/dead-letters")
		b.click(".replay-many")
		b.see("dialog", "Dry run: 69 letters")
		b.click(submit)
		held := trap.Wait()
		b.see("#jobs tbody tr", "running", "69 of 69 sent, 68 paid, 1 with no result yet")
		held.Pass()
		b.see("#jobs tbody tr", "done", "69 of 69 sent, 69 paid")
		b.see("#jobs", "stopped itself")
		p.RequirePaidOnce(orders[1:]...)
		assert.Len(t, p.Letters(""), undecodable)

		b.open("#/activity")
		b.see("#activity", "Started Job 1 to replay 69 letters", "the issuer says that it is back", "Ann\tDiscarded Letter", "a test order")
	})
}
