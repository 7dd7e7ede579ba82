package stored

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/testenv"
)

// A fate is what happens to an order.
type fate struct {
	name, paymentMethod string
	action              string // what the operator does with its dead letter, if it gets one
	status              string // in the end
}

var fates = []fate{
	{"paid", check.Healthy, "", "paid"},
	{"declined", check.Declined, "", "failed"},
	{"paid on the second retry", check.FlakyTwice, "", "paid"},
	{"paid with its reply lost", check.LostReply, "", "paid"},
	{"paid by a replay", "pm_mock_flaky_3", "replay", "paid"},
	{"discarded", check.Broken, "discard", "failed"},
	{"replayed in vain", check.Broken, "replay", "pending"},
}

// An order's amount is firstAmount plus the index of its fate.
const firstAmount = 1000

func fateOf(amount int64) fate { return fates[amount-firstAmount] }

// letter is a dead letter as both versions list it.
type letter struct {
	check.Letter
	Amount  int64
	Replays int
	Error   string
}

// needsAction is true of an order's first letter, and of a later one whose order can still be paid. The mock counts
// declines by intent, and after a crash a replay may go on with a spare intent. A replay that met a hold was never
// tried, which is a fault: its letter stays open, and fails the test.
func (l letter) needsAction() bool {
	return l.Replays == 0 || fateOf(l.Amount).status == "paid" && !strings.Contains(l.Error, "held until")
}

// traffic is a shop that orders at a steady rate, and an operator who deals with the dead letters.
type traffic struct {
	fleet                  *fleet
	stopShop, stopOperator func()
	accepted               []*rig.Order // read it only after stopShop

	acting   sync.Mutex // held while the operator acts
	lettered sync.Map   // the ids of the orders that the operator has seen as dead letters
	inJob    sync.Map   // the ids of the letters that were left to a bulk replay
}

func startTraffic(f *fleet) *traffic {
	tr := &traffic{fleet: f}
	inBackground := func(work func(context.Context)) (stop func()) {
		ctx, cancel := context.WithCancel(f.t.Context())
		var running sync.WaitGroup
		running.Go(func() { work(ctx) })
		f.t.Cleanup(running.Wait)
		return func() { cancel(); running.Wait() }
	}
	tr.stopShop, tr.stopOperator = inBackground(tr.shop), inBackground(tr.operate)
	return tr
}

// shop places orders of each fate in turn until ctx ends, and returns when all are accepted.
// Only a few are under way at once, so a slow machine gets fewer orders and no backlog.
func (tr *traffic) shop(ctx context.Context) {
	var sending errgroup.Group
	sending.SetLimit(1 + *orderRate/10)
	pace := rate.NewLimiter(rate.Limit(*orderRate), 1)
	for n := 0; pace.Wait(ctx) == nil; n++ {
		o := &rig.Order{Content: check.Content{CustomerID: fmt.Sprint("customer-", n), Amount: int64(firstAmount + n%len(fates)), Currency: "USD"}}
		o.PaymentMethod = fateOf(o.Amount).paymentMethod
		tr.accepted = append(tr.accepted, o)
		// Each order is sent twice under its key, and so often to both versions.
		sending.Go(func() error {
			o.ID = tr.send(o)
			if again := tr.send(o); again != o.ID {
				return fmt.Errorf("one key has made the orders %q and %q", o.ID, again)
			}
			return nil
		})
	}
	assert.NoError(tr.fleet.t, sending.Wait())
}

// send repeats an order for as long as it gets no answer or a 5xx, as the API asks of its clients.
func (tr *traffic) send(o *rig.Order) (id string) {
	ctx, cancel := context.WithTimeout(tr.fleet.t.Context(), testenv.Patience)
	defer cancel()
	answer, err := o.Post(tr.fleet.ordersURL)
	for (err != nil || answer.Status >= http.StatusInternalServerError) && backoff.Sleep(ctx, 100*time.Millisecond) == nil {
		answer, err = o.Post(tr.fleet.ordersURL)
	}
	var order check.Order
	if answer.Status != http.StatusAccepted || json.Unmarshal([]byte(answer.Body), &order) != nil {
		tr.fleet.t.Errorf("the order of %s was not accepted: %d %s (%v)", o.CustomerID, answer.Status, answer.Body, err)
		return ""
	}
	return order.ID
}

// operate acts on the dead letters until ctx ends. A call may fail, since the next round sees what is still open.
func (tr *traffic) operate(ctx context.Context) {
	for backoff.Sleep(ctx, pollInterval) == nil {
		open, _ := tryList[letter](tr.fleet.retryURL + "/v1/dead-letters?limit=1000")
		tr.acting.Lock()
		var calls sync.WaitGroup
		for _, l := range open {
			if tr.lettered.Store(l.OrderID, true); l.needsAction() {
				calls.Go(func() { tr.act(l) })
			}
		}
		calls.Wait()
		tr.acting.Unlock()
	}
}

// act leaves some replays to bulk jobs, which one version may start and the other run.
func (tr *traffic) act(l letter) {
	letters := tr.fleet.retryURL + "/v1/dead-letters/"
	_, inJob := tr.inJob.Load(l.ID)
	switch f := fateOf(l.Amount); {
	case f.action == "" || inJob:
	case f.status == "paid" && rand.IntN(4) == 0:
		answer, _ := rig.Try(http.MethodPost, letters+"replay", fmt.Sprintf(`{"order_id":%q}`, l.OrderID))
		if answer.Status == http.StatusAccepted {
			tr.inJob.Store(l.ID, true)
		}
	default:
		_, _ = rig.Try(http.MethodPost, letters+l.ID+"/"+f.action, "")
	}
}

// hasMetItsFate reports whether an order has its final status, and was a dead letter if it should have been.
func (tr *traffic) hasMetItsFate(o check.Order) bool {
	f := fateOf(o.Amount)
	_, lettered := tr.lettered.Load(o.ID)
	return o.Status == f.status && (f.action == "" || lettered)
}

// tryList reads every page of a listing. Unlike rig.List, it leaves a failure to its caller.
func tryList[T any](url string) (items []T, ok bool) {
	for after := ""; ; {
		var page struct {
			Items []T
			Next  string
		}
		answer, _ := rig.Try(http.MethodGet, url+after, "")
		if answer.Status != http.StatusOK || json.Unmarshal([]byte(answer.Body), &page) != nil {
			return items, false
		}
		if items = append(items, page.Items...); page.Next == "" {
			return items, true
		}
		after = "&after=" + page.Next
	}
}
