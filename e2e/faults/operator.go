package faults

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"

	"example.com/payonce/e2e/faults/check"
)

// operate replays and discards dead letters, and resolves refunds, until ctx ends. Its calls may fail: the next round sees what is still open.
func (p *pipeline) operate(ctx context.Context, seed uint64) {
	dice := rand.New(rand.NewPCG(seed, 2))
	for sleep(ctx, p.timing.poll()) {
		round, cancel := context.WithTimeout(ctx, 2*p.timing.provider+clientTimeout)
		letters, _ := p.letters(round, "open")
		var acting sync.WaitGroup
		acting.Go(func() { p.resolveRefunds(round) })
		budget := 50
		for _, i := range dice.Perm(len(letters)) {
			if budget == 0 || p.leftOpen(letters[i]) {
				continue
			}
			budget--
			// Now and then two operators race for one letter.
			for _, action := range pick(dice, [][]string{{"discard"}, {"discard"}, {"replay"}, {"replay"}, {"replay", "discard"}}) {
				acting.Go(func() {
					_ = call(round, http.MethodPost, p.any("retry").url()+"/v1/dead-letters/"+letters[i].ID+"/"+action, nil, nil)
				})
			}
		}
		acting.Wait()
		cancel()
	}
}

// resolveRefunds looks each unknown refund up at the provider, as a person would, and says what is there.
func (p *pipeline) resolveRefunds(ctx context.Context) {
	unknown, _ := list[struct {
		ID      string `json:"id"`
		OrderID string `json:"order_id"`
	}](ctx, p.any("payment").url()+"/v1/refunds?status=unknown&limit=100")
	for _, refund := range unknown {
		order, err := p.order(ctx, refund.OrderID)
		if err != nil || order.ProviderRef == "" {
			continue
		}
		made, err := p.providerList(ctx, "refunds", "payment_intent="+order.ProviderRef)
		if err != nil {
			continue
		}
		status := "failed"
		if slices.ContainsFunc(made, func(r check.Object) bool { return r.OurID() == refund.ID && r.Moved() }) {
			status = "succeeded"
		}
		err = call(ctx, http.MethodPost, p.any("payment").url()+"/v1/refunds/"+refund.ID+"/resolve",
			map[string]string{"status": status, "by": "the fault suite", "reason": "looked up at the provider"}, nil)
		if err == nil {
			p.book.count(resolved)
		}
		if status == "failed" {
			p.book.note(check.Request{OrderID: refund.OrderID, Action: check.ResolveFailed, Key: refund.ID, Accepted: err == nil, InDoubt: !isFinal(err)})
		}
	}
}

// leftOpen picks the letters that nobody touches, so that a run also ends with orders waiting in the queue.
// It picks none that is in doubt, because the reconciler could settle its payment while the evidence
// is being gathered.
func (p *pipeline) leftOpen(letter check.Letter) bool {
	p.book.mu.Lock()
	defer p.book.mu.Unlock()
	order, broken := p.book.broken[letter.OrderID]
	return broken && order.Amount%7 == 0 && !letter.InDoubt
}
