package deadletter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
)

// turnHeader marks a record that a job has replayed. Its value is "job/turn": the job's id, and the record's place
// in the job's sequence of replays, from 0. If the record becomes a dead letter again, that is its from_job.
const turnHeader = "replay-job"

// replayOfHeader names the letter that a record is a replay of. It holds the letter's fingerprint, since a restored
// database can give its id to another letter.
const replayOfHeader = "replay-of"

// withReplayOf replaces the header.
func withReplayOf(headers []kgo.RecordHeader, l letter) []kgo.RecordHeader {
	headers = slices.DeleteFunc(headers, func(h kgo.RecordHeader) bool { return h.Key == replayOfHeader })
	return append(headers, kgo.RecordHeader{Key: replayOfHeader, Value: []byte(l.Fingerprint)})
}

// withTurn replaces the header. For a replay outside any job, where job is 0, it only removes the old one.
func withTurn(headers []kgo.RecordHeader, job, turn int64) []kgo.RecordHeader {
	headers = slices.DeleteFunc(headers, func(h kgo.RecordHeader) bool { return h.Key == turnHeader })
	if job == 0 {
		return headers
	}
	return append(headers, kgo.RecordHeader{Key: turnHeader, Value: fmt.Appendf(nil, "%d/%d", job, turn)})
}

// turnOf gives zeros for a header that is missing or malformed.
func turnOf(headers []kgo.RecordHeader) (job, turn int64) {
	jobText, turnText, _ := strings.Cut(string(retrytopic.Header(headers, turnHeader)), "/")
	job, jobErr := strconv.ParseInt(jobText, 10, 64)
	turn, turnErr := strconv.ParseInt(turnText, 10, 64)
	if jobErr != nil || turnErr != nil || job < 1 || turn < 0 {
		return 0, 0
	}
	return job, turn
}
