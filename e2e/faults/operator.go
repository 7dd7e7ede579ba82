package faults

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"

	"example.com/payonce/e2e/faults/check"
)

// operate replays and discards dead letters until ctx ends. Its calls may fail: the next round sees what is still open.
func (p *pipeline) operate(ctx context.Context, seed uint64) {
	dice := rand.New(rand.NewPCG(seed, 2))
	for sleep(ctx, p.timing.poll()) {
		round, cancel := context.WithTimeout(ctx, 2*p.timing.provider+clientTimeout)
		letters, _ := p.letters(round, "open")
		var acting sync.WaitGroup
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

// leftOpen picks the letters that nobody touches, so that a run also ends with orders waiting in the queue.
// It picks none that is in doubt, because the reconciler could settle its payment while the evidence
// is being gathered.
func (p *pipeline) leftOpen(letter check.Letter) bool {
	p.book.mu.Lock()
	defer p.book.mu.Unlock()
	order, broken := p.book.broken[letter.OrderID]
	return broken && order.Amount%7 == 0 && !letter.InDoubt
}
