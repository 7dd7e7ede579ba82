package txkafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// While the brokers are slow, a subscription spends one part in commitShare of its time on commits, and
// starts them up to slowestPace apart. A pipeline has many subscriptions. If each committed as often as it
// could, the copies of failed records would take the brokers from the transactions that healthy orders wait for.
const (
	commitShare = 12
	slowestPace = 5 * time.Second
)

// commitPace spaces the commits of a subscription.
type commitPace struct {
	Tuning

	// How long the last of each kind took. A commit with no outputs needs no transaction, and is much quicker.
	lastTransaction, lastPlain time.Duration
	period                     time.Duration // from the start of the last commit to the end of its rest
}

// rest is the pause after a commit of these outputs that took so long.
func (p *commitPace) rest(outputs []*kgo.Record, took time.Duration) time.Duration {
	last := &p.lastPlain
	if len(outputs) > 0 {
		last = &p.lastTransaction
	}
	period := min(commitShare*min(took, *last), slowestPace) // one slow commit is only a hiccup
	*last = took

	// Outputs that filled the memory would stop the handlers. At their present rate, they get a quarter of it.
	held := 0
	for _, output := range outputs {
		held += heldSize(output)
	}
	if held > 0 {
		period = time.Duration(min(float64(period), float64(p.period)*float64(p.MaxHeldBytes/4)/float64(held)))
	}
	p.period = max(period, p.CommitInterval, took)
	return p.period - took
}
