package regions

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// The audit's names for the aggregate's stages.
const (
	copiedOrders  = "aggregate-orders"
	copiedResults = "aggregate-payments"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

func TestTheAggregateHoldsEachResultOnceAndARegionFailsAlone(t *testing.T) {
	classpath := requireRealParts(t)
	port := freePorts(t, 1+3*portsPerCluster)
	clusters := startClusters(t, port+1, "east", "west", "aggregate")
	mirror := newMirrorMaker(t, classpath, port, clusters)
	registry := testenv.RegistryURL(t)
	east, west := startRegion(t, clusters[0], clusters[2], registry), startRegion(t, clusters[1], clusters[2], registry)
	both := []*region{east, west}

	t.Log("Orders flow in both regions, and are mirrored.")
	mirror.start()
	stopEast, stopWest := east.sendOrders(), west.sendOrders()
	for _, r := range both {
		r.abortAResult()
		r.await("the mirror keeps up", func(a report) bool { return a.count(copiedResults) >= 10 && a.Aggregate.LagSeconds < 3 })
	}

	t.Log("MirrorMaker is killed: payments go on, and the lag rises.")
	mirror.kill()
	stalledAt := map[*region]int{}
	for _, r := range both {
		before := r.await("the mirror has stalled", func(a report) bool { return a.Aggregate.LagSeconds >= 3 })
		stalledAt[r] = r.await("the lag has risen", func(a report) bool {
			return a.Aggregate.LagRecords >= before.Aggregate.LagRecords+10 && a.count(rig.Payments) > before.count(rig.Payments)
		}).count(copiedResults)
	}

	t.Log("MirrorMaker is started again: the lag clears, and nothing is missing or repeated.")
	mirror.start()
	for _, r := range both {
		r.await("the mirror has resumed", func(a report) bool { return a.count(copiedResults) > stalledAt[r] })
	}
	stopEast()
	stopWest()
	east.requireMirroredOnce()
	west.requireMirroredOnce()

	t.Log("East goes down: west still pays, and is still mirrored.")
	require.NoError(t, east.parts("kill", "kafka"))
	for _, process := range []*rig.Process{east.pipeline.Order, east.pipeline.Payment, east.pipeline.Retry, east.audit} {
		process.Kill()
	}
	westGoesOn := func() {
		stop, before := west.sendOrders(), len(west.valuesByKey(west.cluster, rig.Payments))
		west.await("new results are mirrored", func(a report) bool { return a.count(copiedResults) >= before+10 })
		stop()
		west.requireMirroredOnce()
	}
	westGoesOn()

	t.Log("Nor does MirrorMaker need east in order to start.")
	mirror.kill()
	mirror.start()
	westGoesOn()
}
