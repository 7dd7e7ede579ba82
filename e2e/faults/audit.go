package faults

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

const (
	shortAuditGrace = time.Second
	auditListLimit  = 100 // findings of one kind that the audit names
)

type finding struct {
	OrderID string `json:"order_id"`
	Kind    string `json:"kind"`
	Detail  string `json:"detail"`
}

// auditReport is the part of GET /v1/audit that the checker has its own view of.
type auditReport struct {
	JudgedThrough        time.Time `json:"judged_through"`
	Refreshed            time.Time `json:"refreshed"`
	Suspected            int       `json:"suspected"`
	Lost                 []finding `json:"lost"`
	Duplicated           []finding `json:"duplicated"`
	Mismatched           []finding `json:"mismatched"`
	ChargedWithoutOrder  []finding `json:"charged_without_order"`
	PaidWithoutCharge    []finding `json:"paid_without_charge"`
	FailedButCharged     []finding `json:"failed_but_charged"`
	ChargedElsewhere     []finding `json:"charged_elsewhere"`
	CaptureMismatched    []finding `json:"capture_mismatched"`
	RefundMismatched     []finding `json:"refund_mismatched"`
	RefundDuplicated     []finding `json:"refund_duplicated"`
	RefundedAboveCapture []finding `json:"refunded_above_capture"`
	RefundStuck          []finding `json:"refund_stuck"`
	FailedButHeld        []finding `json:"failed_but_held"`
	Unjudged             []finding `json:"unjudged_orders"`
	Stages               []struct {
		Name  string `json:"name"`
		Count int    `json:"count"`
	} `json:"stages"`
}

func (a auditReport) findings() []finding {
	return slices.Concat(a.Lost, a.Duplicated, a.Mismatched, a.ChargedWithoutOrder, a.PaidWithoutCharge, a.FailedButCharged,
		a.ChargedElsewhere, a.CaptureMismatched, a.RefundMismatched, a.RefundDuplicated, a.RefundedAboveCapture, a.RefundStuck,
		a.FailedButHeld, a.Unjudged)
}

func (a auditReport) count(stage string) int {
	for _, s := range a.Stages {
		if s.Name == stage {
			return s.Count
		}
	}
	return -1
}

// startAudit runs the audit beside the pipeline, where the faults reach it too.
func (p *pipeline) startAudit(ctx context.Context, binary string) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	args := []string{
		"audit", "--serve", "--orders-url", p.instance("order", 1).url(), "--retry-url", p.instance("retry", 1).url(),
		"--database", p.parts.newDatabase(p.t, p.prefix+"audit"),
	}
	if p.timing.shortened {
		args = append(args, fmt.Sprint("--audit-grace=", shortAuditGrace), "--audit-interval=250ms")
	}
	p.audit = p.add("audit", args...)
	p.audit.command.Program = binary
	require.NoError(p.t, startAll(ctx, p.audit))
}

// awaitAudit returns the audit's report once it has caught up with a pipeline at rest, or its last one if it never does.
func (p *pipeline) awaitAudit(ctx context.Context, orders []check.Order) (last auditReport) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// With the audit's default grace period there is no need to wait: if anything is stuck, drain has
	// already waited longer than that.
	through := time.Now()
	if p.timing.shortened {
		through = through.Add(shortAuditGrace)
	}
	var charges []check.Charge
	require.NoError(p.t, call(ctx, http.MethodGet, p.provider.url()+"/mock/charges", nil, &charges))
	// It lists the provider's refunds only now and then, unless it is asked to.
	var refresh struct {
		AskedAt time.Time `json:"asked_at"`
	}
	require.NoError(p.t, insist(ctx, func(ctx context.Context) error {
		return call(ctx, http.MethodPost, p.audit.url()+"/v1/audit/refresh", nil, &refresh)
	}))
	for ; ctx.Err() == nil; sleep(ctx, 200*time.Millisecond) {
		var report auditReport
		if call(ctx, http.MethodGet, p.audit.url()+"/v1/audit", nil, &report) != nil {
			continue
		}
		last = report
		caughtUp := last.JudgedThrough.After(through) && last.count("charged") >= len(charges) && (p.stateLost || last.count("accepted") >= len(orders))
		if caughtUp && !last.Refreshed.Before(refresh.AskedAt) && last.Suspected == 0 && !last.about(orders, p.stateLost).mayYetClear() {
			break
		}
	}
	return last
}

// about leaves out, after a loss, the orders that the order API has forgotten. The audit rightly names those that it had seen.
func (a auditReport) about(orders []check.Order, stateLost bool) auditReport {
	forgotten := func(f finding) bool {
		return stateLost && !slices.ContainsFunc(orders, func(o check.Order) bool { return o.ID == f.OrderID })
	}
	a.Lost, a.Unjudged = slices.DeleteFunc(slices.Clone(a.Lost), forgotten), slices.DeleteFunc(slices.Clone(a.Unjudged), forgotten)
	// A replay that waited in a backup's outbox is sent again. That is a stated limit, and moves no money.
	a.Duplicated = slices.DeleteFunc(slices.Clone(a.Duplicated), func(f finding) bool {
		return stateLost && strings.HasPrefix(f.Detail, "One failure of it")
	})
	return a
}

// mayYetClear reports whether there is a finding of something missing, which the audit withdraws when that turns up.
func (a auditReport) mayYetClear() bool {
	return len(a.Lost)+len(a.Mismatched)+len(a.PaidWithoutCharge)+len(a.CaptureMismatched)+len(a.RefundMismatched)+len(a.FailedButHeld) > 0
}

// unaudited are the violations that the audit need not name. It sees neither what the clients asked for nor when,
// and it compares an order's refunds only as a total, which the checker's Unbalanced does too.
var unaudited = []check.Kind{
	check.HeldUp, check.DuplicateOrder, check.ChargedEarly, check.UnaskedCharge, check.OutOfSequence,
	check.OverRefunded, check.StrayRefund, check.LostRefund, check.WrongRefund, check.WrongDispute,
}

// disagreements compares the audit with the checker: the count at each stage, and the orders that they name.
func disagreements(a auditReport, e check.Evidence, verdict check.Verdict) (found []string) {
	counts := map[string]int{
		"accepted": len(e.Orders), "orders": len(e.Records.Orders), "payments": len(e.Records.Results), "charged": len(e.Charges),
	}
	for i, hops := range e.Records.Hops {
		stage := fmt.Sprint("payment-retry-", i)
		if i == len(e.Records.Hops)-1 {
			stage = "payment-dlq"
		}
		counts[stage] = len(hops)
	}
	// The audit cannot know that the test wrote a copy, and rightly calls it a duplicate.
	wrong := map[string]string{}
	for id, n := range e.Records.Copies {
		counts["orders"] += n
		wrong[id] = "copied by the test"
	}
	for _, stage := range slices.Sorted(maps.Keys(counts)) {
		if a.count(stage) != counts[stage] && !e.StateLost { // it has counted what was lost, too
			found = append(found, fmt.Sprintf("at %s the audit counts %d, and the checker %d", stage, a.count(stage), counts[stage]))
		}
	}

	for _, v := range verdict.Violations {
		if !slices.Contains(unaudited, v.Kind) && v.OrderID != "" {
			wrong[v.OrderID] = string(v.Kind)
		}
	}
	named := map[string]bool{}
	for _, f := range a.about(e.Orders, e.StateLost).findings() {
		if named[f.OrderID] = true; wrong[f.OrderID] == "" {
			found = append(found, fmt.Sprintf("only the audit names order %s (%s): %s", f.OrderID, f.Kind, f.Detail))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(wrong)) {
		if !named[id] && len(wrong) <= auditListLimit && !e.StateLost { // it does not read a finished order again
			found = append(found, fmt.Sprintf("only the checker names order %s (%s)", id, wrong[id]))
		}
	}
	return found
}
