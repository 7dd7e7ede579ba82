package faults

import (
	"encoding/json"
	"encoding/xml"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

func TestTwentyMinutesHoldAHundredOverlappingFaultsOfEveryKind(t *testing.T) {
	kinds := kindsOfFault(2, true)
	for seed := range uint64(200) {
		faults := plan(seed, kinds, 20*time.Minute, fullPace)
		require.GreaterOrEqual(t, len(faults), 100)
		require.Equal(t, faults, plan(seed, kinds, 20*time.Minute, fullPace))
		require.NotEqual(t, faults, plan(seed+1, kinds, 20*time.Minute, fullPace))

		dealt, freeAt, overlaps := map[*kind]bool{}, map[string]time.Duration{}, 0
		for i, f := range faults {
			require.GreaterOrEqual(t, f.at, freeAt[f.target], "two faults at once on %s", f.target)
			dealt[f.kind], freeAt[f.target] = true, f.at+f.length
			if i > 0 && f.at < faults[i-1].at+faults[i-1].length {
				overlaps++
			}
		}
		require.Len(t, dealt, len(kinds))
		require.Greater(t, overlaps, len(faults)/3)
	}
}

func TestTheDefaultRunKillsEveryBrokerAtOnce(t *testing.T) {
	faults := plan(1, kindsOfFault(2, true), 2*time.Minute, fullPace)
	require.True(t, slices.ContainsFunc(faults, func(f fault) bool { return f.name == allKilled }))
}

func TestAPauseOutlastsTheTimeouts(t *testing.T) {
	for pace, timing := range map[pace]timing{fullPace: defaultTiming, shortPace: shortTiming} {
		for _, kind := range kindsOfFault(2, true) {
			if kind.name == "SIGSTOP" {
				require.Greater(t, time.Duration(kind.least)*pace.unit, max(timing.session, timing.transaction))
			}
		}
	}
}

func at(second int) time.Time { return time.Unix(int64(second), 0) }

func TestCalmIsWhereNoFaultIsOrHasJustBeen(t *testing.T) {
	incidents := []incident{{From: at(60), To: at(61)}, {From: at(10), To: at(40)}, {From: at(20), To: at(25)}}
	require.Equal(t, []check.Span{{From: at(0), To: at(10)}, {From: at(45), To: at(60)}, {From: at(66), To: at(100)}},
		calmSpans(check.Span{From: at(0), To: at(100)}, incidents, 5*time.Second))
}

func TestTheReportShowsWhatHappened(t *testing.T) {
	order := check.Accepted{ID: "o1", Content: check.Content{PaymentMethod: check.Healthy}, At: at(1)}
	evidence := check.Evidence{Accepted: []check.Accepted{order, order}}
	evidence.Records.Results = []check.Result{{OrderID: "o1", SeenAt: at(3)}}
	r := report{Began: at(0), Ended: at(3), Recoveries: []recovery{{"payment", 15.5}}, Incidents: []incident{
		{Kind: killed, Target: "order-1", From: at(1), To: at(2), Note: "<&>"},
		{Kind: lateCommit, Target: "commit requests", From: at(1), To: at(2), Missed: true},
	}}
	r.fill(&pipeline{}, evidence, check.Judge(evidence))

	require.Equal(t, []sample{{}, {Second: 1, Accepted: 1, Median: 2, P99: 2}, {Second: 2}, {Second: 3, Results: 1}}, r.Timeline)
	for _, want := range []string{"FAILED", "1 orders, 0 refunds and 1 faults", "| 1 | lost | 1 |", "| payment | 15.5 s | **no** |"} {
		require.Contains(t, r.markdown(), want)
	}
	require.NoError(t, xml.Unmarshal([]byte(r.svg()), new(struct{})))
	require.NotContains(t, r.svg(), "NaN")
}

func TestAnAuditThatDiffersIsReported(t *testing.T) {
	var audited auditReport
	require.NoError(t, json.Unmarshal([]byte(`{"lost":[{"order_id":"both"},{"order_id":"audit's","kind":"lost"}],"stages":[
		{"name":"accepted"},{"name":"orders"},{"name":"payments"},{"name":"charged","count":1}]}`), &audited))
	verdict := check.Verdict{Violations: []check.Violation{
		{Kind: check.Lost, OrderID: "both"}, {Kind: check.ChargedTwice, OrderID: "checker's"}, {Kind: check.HeldUp, OrderID: "slow"},
	}}
	require.Equal(t, []string{
		"at charged the audit counts 1, and the checker 0",
		"only the audit names order audit's (lost): ",
		"only the checker names order checker's (charged twice)",
	}, disagreements(audited, check.Evidence{}, verdict))
}
