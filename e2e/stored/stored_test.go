package stored

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestTheDemoFinishesTheWorkInAReleasesFolder(t *testing.T) {
	t.Parallel()
	eachVersion(t, "sqlite.zip", func(t *testing.T, dir string, m manifest) {
		finish(t, startDemo(t, dir, "", "--log-level=info"), m)
	})
}

func TestTheServicesFinishTheWorkInAReleasesTablesAndTopics(t *testing.T) {
	t.Parallel()
	archive := "sqlite.zip"
	if testenv.RealDatabase() {
		archive = "postgres.zip"
	}
	eachVersion(t, archive, func(t *testing.T, dir string, m manifest) {
		registry := rig.Exec(t, nil, "registry", "--listen=127.0.0.1:0", "--data="+filepath.Join(dir, "registry"))
		mock := rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0", "--provider-data="+filepath.Join(dir, "provider"))
		cluster := testenv.Kafka(t)
		restoreKafka(t, dir, cluster)
		p := rig.Attach(t, cluster, registry.URL(), restoreDatabase(t, dir, cluster.Prefix), mock.URL(), settings()...)

		setup := p.Exec("setup")
		require.Zero(t, setup.Wait(), setup.Output())
		p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment"), p.Exec("retry")
		p.AwaitReady()
		finish(t, p, m)
	})
}

// finish deals with the dead letters as an operator would, and checks how every order has ended.
func finish(t *testing.T, p *rig.Pipeline, m manifest) {
	p.Provider.SetFaults(`{"healed":true}`)
	byStatus := map[string][]*rig.Order{}
	for _, o := range m.Orders {
		if o.Foreign {
			o.AsForeign()
		}
		closeLetters(t, p, o)
		byStatus[o.Status] = append(byStatus[o.Status], o.Order)
	}
	p.AwaitResults(append(byStatus["paid"], byStatus["failed"]...)...)

	// A new order goes through both outboxes behind anything that would be repeated.
	p.RequirePaidOnce(append(byStatus["paid"], p.Place(check.Healthy))...)
	p.RequireFailedUncharged(byStatus["failed"]...)
	p.AwaitConsumed(rig.Orders, rig.DLQ)

	events := map[string]int{}
	for _, record := range p.Read(rig.Orders) {
		events[string(record.Key)]++
	}
	for _, o := range m.Orders {
		if id := o.ID; !o.Foreign {
			require.Equal(t, 1, events[id], "events of %s: the relay's token says which rows were sent", o.CustomerID)
			require.Equal(t, id, p.Submit(o.Order).ID, "the order that the key of %s stands for", o.CustomerID)
		}
	}

	// A relay that cannot read its token falls back on the topic, and a consumer on the databases. Neither had to.
	for _, process := range []*rig.Process{p.Order, p.Payment, p.Retry} {
		require.NotContains(t, process.Output(), "Kafka has no token")
	}
	require.Empty(t, p.Read("payment-recovery"), "reports of gaps")

	junk := &rig.Order{ID: junkKey}
	require.Len(t, p.RecordsOf(junk, rig.DLQ), 1, "the commit's metadata says that the junk was finished")
	require.Equal(t, []rig.Letter{p.AwaitLetter(junk)}, p.Letters("state=open"))
}

// closeLetters replays or discards each open letter of an order, to give the order its expected status.
func closeLetters(t *testing.T, p *rig.Pipeline, o storedOrder) {
	action, body := "discard", ""
	if o.Status == "paid" {
		action, body = "replay", `{"allow_old":true}`
	}
	for i, letter := range p.Letters("state=open&order_id=" + o.ID) {
		answer := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+letter.ID+"/"+action, body)
		// Acting on an order's first letter may have closed its others.
		if i == 0 || answer.Status != http.StatusConflict {
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		}
	}
}
