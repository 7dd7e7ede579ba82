package stored

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

var (
	orderRate   = flag.Int("rate", 5, "the most orders a second in each rolling upgrade")
	stageLength = flag.Duration("stage", 0, "the least time that each stage of a rolling upgrade takes")
)

const (
	pollInterval = 250 * time.Millisecond
	auditGrace   = time.Second
)

var services = []string{"order", "payment", "retry"}

func TestARollingUpgradeLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	releasedBinary(t)

	t.Run("all at once", func(t *testing.T) {
		t.Parallel()
		u := beginUpgrade(t)
		u.stage("after setup")
		u.replace(withAudit(services...)...)

		// Old relays now follow new ones, and old consumers meet what only new processes have written.
		u.start(oldVersion, services...)
		u.stop(newVersion, services...)
		u.stage("gone back")
		u.start(newVersion, services...)
		u.stop(oldVersion, services...)
		u.finish()
	})
	for _, sequence := range [][]string{
		{"order", "payment", "retry"}, {"order", "retry", "payment"},
		{"payment", "order", "retry"}, {"payment", "retry", "order"},
		{"retry", "order", "payment"}, {"retry", "payment", "order"},
	} {
		t.Run(strings.Join(sequence, " "), func(t *testing.T) {
			t.Parallel()
			u := beginUpgrade(t)
			u.replace(sequence[0])
			u.replace(withAudit(sequence[1])...)
			u.replace(sequence[2])
			u.finish()
		})
	}
}

// withAudit adds the audit to some services, unless the project has removed it.
func withAudit(services ...string) []string {
	if _, err := os.Stat(filepath.Join(root, "services", "audit")); err != nil {
		return services
	}
	return append(slices.Clone(services), "audit")
}

// An upgrade is one pipeline on its way from the old version to the new, under load.
type upgrade struct {
	*fleet
	traffic *traffic
}

// beginUpgrade starts the old version, and runs the new setup while orders flow.
func beginUpgrade(t *testing.T) upgrade {
	f := newFleet(t)
	f.setUp(oldVersion)
	f.start(oldVersion, withAudit(services...)...)
	u := upgrade{f, startTraffic(f)}
	u.stage("before setup")
	u.setUp(newVersion)
	return u
}

// replace starts new pods beside the old ones. Those then crash, come back, and are stopped.
func (u upgrade) replace(services ...string) {
	u.start(newVersion, services...)
	u.stage(fmt.Sprint("old and new ", services))

	// A discard that is cut short keeps its letter for 30 s, which would only make the test wait.
	func() {
		u.traffic.acting.Lock()
		defer u.traffic.acting.Unlock()
		u.crash(oldVersion, services...)
	}()
	u.start(oldVersion, services...)
	u.stage(fmt.Sprint("old and new ", services, " after a crash"))
	u.stop(oldVersion, services...)
}

// stage leaves the fleet as it is, until it has taken an order of each fate from start to end.
func (u upgrade) stage(name string) {
	u.awaitSharedWork()
	began := time.Now()
	time.Sleep(*stageLength)
	u.await(name, func() (missing []string) {
		orders, _ := tryList[check.Order](u.ordersURL + "/v1/orders?limit=1000&created_from=" + began.UTC().Format(time.RFC3339Nano))
		orders = slices.DeleteFunc(orders, func(o check.Order) bool { return !u.traffic.hasMetItsFate(o) })
		for _, f := range fates {
			if !slices.ContainsFunc(orders, func(o check.Order) bool { return fateOf(o.Amount) == f }) {
				missing = append(missing, "an order that is "+f.name)
			}
		}
		return missing
	})
}

// await waits until nothing is missing. Otherwise it fails the test, and says what is.
func (u upgrade) await(what string, missing func() []string) {
	u.t.Helper()
	began := time.Now()
	for lacking := missing(); len(lacking) > 0; lacking = missing() {
		if time.Since(began) > testenv.Patience {
			u.t.Fatalf("%s: still waiting for %d things, such as %q", what, len(lacking), lacking[:min(len(lacking), 10)])
		}
		time.Sleep(pollInterval)
	}
	u.t.Logf("%s: %.1f s", what, time.Since(began).Seconds())
}

// finish lets the new version bring every order to its end, and judges the whole run.
func (u upgrade) finish() {
	u.stage("all new")
	u.traffic.stopShop()
	u.await("draining", u.unfinished)
	u.traffic.stopOperator()

	p := u.pipeline
	p.Order, p.Retry = u.podsOf("order")[0].Process, u.podsOf("retry")[0].Process
	verdict := p.Judge(u.traffic.accepted...)
	assert.Empty(u.t, verdict.Violations)
	for _, o := range u.traffic.accepted {
		// An old process settles a payment without ending its phase.
		payment := rig.Get[check.Order](u.t, u.retryURL+"/v1/payments/"+o.ID)
		assert.False(u.t, payment.Status != "pending" && payment.Phase != "", "the ledger shows %s as %s, in the phase %s", o.ID, payment.Status, payment.Phase)
	}
	for _, audit := range u.podsOf("audit") {
		u.awaitCleanAudit(audit.URL(), verdict)
	}
	u.stop(newVersion, withAudit(services...)...)
	u.t.Logf("%d orders: %d paid, %d failed, and %d open dead letters", verdict.Accepted, verdict.Paid, verdict.Failed, verdict.Waiting)
}

// unfinished lists the jobs that still run, and the orders that lack the status or the open letter of their fate.
func (u upgrade) unfinished() (missing []string) {
	open := map[string][]letter{}
	for _, l := range rig.List[letter](u.t, u.retryURL+"/v1/dead-letters?limit=1000") {
		open[l.OrderID] = append(open[l.OrderID], l)
	}
	for _, o := range rig.List[check.Order](u.t, u.ordersURL+"/v1/orders?limit=1000") {
		f, letters := fateOf(o.Amount), open[o.ID]
		lettersAreRight := len(letters) == 0
		if f.status == "pending" {
			lettersAreRight = len(letters) == 1 && letters[0].Replays == 1
		}
		if o.Status != f.status || !lettersAreRight {
			missing = append(missing, fmt.Sprintf("order %s to be %s: it is %s, with the open letters %+v", o.ID, f.name, o.Status, letters))
		}
	}
	for _, job := range rig.List[rig.Job](u.t, u.retryURL+"/v1/dead-letters/jobs?limit=100") {
		if !job.Ended() {
			missing = append(missing, fmt.Sprintf("the end of job %+v", job))
		}
	}
	return missing
}

// awaitCleanAudit waits until the audit has judged all that has happened, finds nothing, and has counted each order and charge once.
func (u upgrade) awaitCleanAudit(url string, verdict check.Verdict) {
	due := time.Now().Add(auditGrace)
	refresh := rig.Call(u.t, http.MethodPost, url+"/v1/audit/refresh", "")
	require.Less(u.t, refresh.Status, http.StatusMultipleChoices, refresh.Body)
	want := map[string]int{"accepted": verdict.Accepted, "orders": verdict.Accepted, "payments": verdict.Paid + verdict.Failed, "charged": verdict.Paid}
	u.await("the audit", func() (missing []string) {
		report := rig.Get[struct {
			JudgedThrough       time.Time `json:"judged_through"`
			Suspected, Unjudged int
			Stages              []struct {
				Name  string
				Count int
			}
		}](u.t, url+"/v1/audit")
		counted := map[string]int{}
		for _, stage := range report.Stages {
			if _, wanted := want[stage.Name]; wanted {
				counted[stage.Name] = stage.Count
			}
		}
		if report.JudgedThrough.Before(due) || report.Suspected+report.Unjudged > 0 || !maps.Equal(want, counted) {
			missing = append(missing, fmt.Sprintf("a verdict with no doubts on %v: %+v", want, report))
		}
		for _, finding := range rig.List[map[string]any](u.t, url+"/v1/audit/findings?limit=1000") {
			missing = append(missing, fmt.Sprint("the end of the finding ", finding))
		}
		return missing
	})
}
