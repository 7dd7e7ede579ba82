package deadletter

// A replay job pays one credit for each letter that it sends, and earns credit only from replays that succeed. So it
// starts with a few letters, grows fast while they succeed, and runs dry when fewer than one in creditPerSuccess do.
//
// A decline earns nothing. A broken provider can fail orders for good, and that is worse than sending them back.
const (
	firstCredit      = 20
	creditPerSuccess = 4

	// maxCredit is what a job can save up, and so what it can still send once the provider has broken again.
	maxCredit = 100
	// maxLateCredit applies to what is earned by replays that needed a retry. Those take a minute or so, and a job
	// that has mostly such letters would crawl if it could send only maxCredit in that time.
	maxLateCredit = 1000

	// maxQueued bounds the replays that are still on their first attempt. They wait in the first retry topic's
	// consumer, which by default defers any beyond 128.
	maxQueued = 100
	// maxWaiting bounds all replays without an outcome, including those that wait out a retry delay.
	maxWaiting = 2000
)

// creditAfter adds what one successful replay earns.
func creditAfter(credit int64, retried bool) int64 {
	most := int64(maxCredit)
	if retried {
		most = maxLateCredit
	}
	return max(credit, min(credit+creditPerSuccess, most))
}

// room is how many more letters a replay job may send now.
func (j job) room(w underWay) int {
	return int(max(min(j.Credit, maxQueued-w.queued, maxWaiting-j.Waiting, j.Total-j.Done), 0))
}
