package audit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/schemas"
)

const (
	maxListed  = 100 // findings of each kind
	maxBuckets = 30
)

// Report is the answer of GET /v1/audit. No list in it is null.
type Report struct {
	// JudgedThrough is the time through which all of the region's sources have
	// been read. It is absent until each has been read once.
	JudgedThrough time.Time `json:"judged_through,omitzero"`
	// Refreshed is the asked_at of the last request for a refresh that has been answered.
	Refreshed    time.Time `json:"refreshed,omitzero"`
	GraceSeconds float64   `json:"grace_seconds"`

	// Each list holds the worst 100 open findings of its kind; Totals counts them all.
	Lost                 []Finding        `json:"lost"`
	Duplicated           []Finding        `json:"duplicated"`
	Mismatched           []Finding        `json:"mismatched"`
	ChargedWithoutOrder  []Finding        `json:"charged_without_order"`
	PaidWithoutCharge    []Finding        `json:"paid_without_charge"`
	FailedButCharged     []Finding        `json:"failed_but_charged"`
	ChargedElsewhere     []Finding        `json:"charged_elsewhere"`
	CaptureMismatched    []Finding        `json:"capture_mismatched"`
	RefundMismatched     []Finding        `json:"refund_mismatched"`
	RefundDuplicated     []Finding        `json:"refund_duplicated"`
	RefundedAboveCapture []Finding        `json:"refunded_above_capture"`
	RefundStuck          []Finding        `json:"refund_stuck"`
	FailedButHeld        []Finding        `json:"failed_but_held"`
	Totals               map[string]int64 `json:"totals"`
	// ChargedTwice counts the orders with an open finding of a second charge, or of a reference that was paid twice.
	ChargedTwice int64 `json:"charged_twice"`
	// AtRisk sums the open findings and unjudged orders by currency. Money that several of them name counts once.
	AtRisk   map[string]int64 `json:"at_risk"`
	Resolved int64            `json:"resolved"`
	// Suspected counts what is overdue and about to become a finding, or to clear.
	Suspected int64 `json:"suspected"`
	// Unjudged counts the orders whose fate cannot be told, since records were
	// deleted unread or their schema was withheld. UnjudgedOrders names the worst 100.
	Unjudged       int64     `json:"unjudged"`
	UnjudgedOrders []Finding `json:"unjudged_orders"`

	Sources       []Source         `json:"sources"`
	Stages        []Stage          `json:"stages"`
	Waiting       map[string]int64 `json:"waiting"`  // orders without a result, by stage or phase
	Refunded      map[string]int64 `json:"refunded"` // the refunds that have succeeded at the provider, summed as in a Stage
	BucketSeconds float64          `json:"bucket_seconds"`
	Buckets       []Bucket         `json:"buckets"` // the latest that are not empty, oldest first
	Aggregate     *Aggregate       `json:"aggregate,omitempty"`
}

// Source says how fresh the audit's knowledge of one source is.
type Source struct {
	Name          string    `json:"name"`
	ReadThrough   time.Time `json:"read_through,omitzero"`
	BehindSeconds float64   `json:"behind_seconds"`
	Error         string    `json:"error,omitempty"`
	// Warning names something that the audit cannot see there, although it reads the rest.
	Warning string `json:"warning,omitempty"`
	// Off says that the audit was not told where this source is, and never reads it. Warning says so in words.
	Off bool `json:"off,omitempty"`
	// Resting says that the audit leaves the provider alone for now, since no order moves.
	// What it knows is still only as new as ReadThrough.
	Resting bool `json:"resting,omitempty"`
	// BlindBefore is set when records up to that time were deleted unread.
	BlindBefore time.Time `json:"blind_before,omitzero"`
}

// Stage is what has passed one stage.
type Stage struct {
	Name        string           `json:"name"`
	Count       int64            `json:"count"`
	Undecodable int64            `json:"undecodable"`
	Sums        map[string]int64 `json:"sums"` // ISO 4217 minor units, by currency
	Delays      *Delays          `json:"delay_ms,omitempty"`
}

// Delays are percentiles of the time since an order's creation, in milliseconds.
type Delays struct {
	P50 int64 `json:"p50"`
	P95 int64 `json:"p95"`
	P99 int64 `json:"p99"`
}

// Bucket is what passed the stages in one span of time.
type Bucket struct {
	Start  time.Time `json:"start"`
	Stages []Stage   `json:"stages"`
}

// Aggregate is how far the aggregate cluster is behind the region. What it has
// lost or repeated is among the findings, at the aggregate's stages.
type Aggregate struct {
	Region     string  `json:"region"`
	LagRecords int64   `json:"lag_records"`
	LagSeconds float64 `json:"lag_seconds"`
}

// Findings returns the listed findings of every kind.
func (r *Report) Findings() (all []Finding) {
	for _, list := range r.lists() {
		all = append(all, *list...)
	}
	return all
}

// lists are in the order of kinds.
func (r *Report) lists() []*[]Finding {
	return []*[]Finding{
		&r.Lost, &r.Duplicated, &r.Mismatched, &r.ChargedWithoutOrder, &r.PaidWithoutCharge, &r.FailedButCharged, &r.ChargedElsewhere,
		&r.CaptureMismatched, &r.RefundMismatched, &r.RefundDuplicated, &r.RefundedAboveCapture, &r.RefundStuck, &r.FailedButHeld,
	}
}

// Unread names the sources that fail, have never been read, or are more than a
// grace period behind. With any, a report without findings proves little.
func (r *Report) Unread() (names []string) {
	for _, s := range r.Sources {
		if s.Error != "" || s.ReadThrough.IsZero() && !s.Off || s.BehindSeconds > max(r.GraceSeconds, 3*idleSaveInterval.Seconds()) {
			names = append(names, s.Name)
		}
	}
	return names
}

// reportCache keeps a report for half an interval, so that many readers cost little more than one.
// A change to the findings ends that early, so a resolution shows at once on every instance.
type reportCache struct {
	mu       sync.Mutex
	findings *summary
	report   *Report
	madeAt   time.Time
}

// Report returns the current report, which is shared and must not be changed.
// Its cost does not depend on the number of orders.
func (s *Service) Report(ctx context.Context) (*Report, error) {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	if time.Since(s.cache.madeAt) < s.cfg.Interval/2 {
		if version, err := s.store.findingsVersion(ctx); err == nil && version == s.cache.findings.version {
			return s.cache.report, nil
		}
	}
	s.cache.madeAt = time.Time{}
	report, err := s.makeReport(ctx)
	if err == nil {
		s.cache.report, s.cache.madeAt = report, time.Now()
	}
	return report, err
}

// summary is called after the checkpoint was read, so that it has every finding up to the report's JudgedThrough.
func (s *Service) summary(ctx context.Context, state *checkpoint) (*summary, error) {
	version, err := s.store.findingsVersion(ctx)
	if err != nil {
		return nil, err
	}
	// A writer of an earlier release changes findings without raising the version.
	if s.cache.findings == nil || s.cache.findings.version != version || state.Rules < rulesVersion {
		s.cache.findings, err = s.store.summarize(ctx, version)
	}
	return s.cache.findings, err
}

func (s *Service) makeReport(ctx context.Context) (*Report, error) {
	state, err := s.store.checkpoint(ctx)
	if err != nil {
		return nil, err
	}
	findings, err := s.summary(ctx, state)
	if err != nil {
		return nil, err
	}
	r := &Report{
		ChargedTwice: findings.chargedTwice, AtRisk: findings.atRisk, Resolved: findings.resolved,
		JudgedThrough: state.watermark().Time(), GraceSeconds: s.cfg.Grace.Seconds(), BucketSeconds: s.cfg.Bucket.Seconds(),
		Suspected: state.Suspected, Refreshed: s.refreshed(state).Time(),
		Totals: map[string]int64{}, Waiting: map[string]int64{}, Buckets: []Bucket{},
		Stages: s.describeStages(state.Stages), Refunded: state.Stages.of(refunded).Sums,
	}
	for i, list := range r.lists() {
		*list, r.Totals[kinds[i]] = findings.ofKind(kinds[i])
	}
	r.UnjudgedOrders, r.Unjudged = findings.ofKind(unjudged)
	for _, st := range s.stages() {
		if st == accepted || st == ordered || st.isHop() {
			r.Waiting[st.String()] = state.Waiting[st.String()]
		}
	}
	for _, phase := range [...]schemas.Phase{schemas.PhaseScheduled, schemas.PhaseRequiresAction, schemas.PhaseProcessing, schemas.PhaseAuthorized} {
		if n, used := state.Waiting[string(phase)]; used {
			r.Waiting[string(phase)] = n
		}
	}
	for _, name := range s.sourceNames() {
		r.Sources = append(r.Sources, s.describeSource(name, state.Sources[name]))
	}
	if s.retryAPI == nil {
		r.Sources = append(r.Sources, Source{Name: lettersSource, Off: true, Warning: lettersNotRead})
	}

	buckets, err := s.store.buckets(ctx, `ORDER BY start DESC LIMIT ?`, maxBuckets)
	if err != nil {
		return nil, err
	}
	for _, start := range slices.Sorted(maps.Keys(buckets)) {
		r.Buckets = append(r.Buckets, Bucket{Start: time.UnixMilli(int64(start)).UTC(), Stages: s.describeStages(buckets[start])})
	}

	if s.cfg.mirrored() {
		oldest, err := s.store.oldestUncopied(ctx)
		if err != nil {
			return nil, err
		}
		if r.Aggregate = (&Aggregate{Region: s.cfg.Region, LagRecords: state.Uncopied}); oldest != 0 && state.Uncopied > 0 {
			r.Aggregate.LagSeconds = max(millis.Now().Sub(oldest), 0).Seconds()
		}
	}
	return r, nil
}

// refreshed does not wait for a dead-letter store that cannot be read, since that shows as its error.
func (s *Service) refreshed(state *checkpoint) millis.Time {
	at := state.Sources[providerSource].Refreshed
	if letters := state.Sources[lettersSource]; s.retryAPI != nil && letters.Error == "" {
		at = min(at, letters.Refreshed)
	}
	return at
}

func (s *Service) describeSource(name string, p progress) Source {
	source := Source{Name: name, ReadThrough: p.Through.Time(), Error: p.Error}
	if name == providerSource && !s.listsIntents() { // known without any reading
		source.Error = errCannotList.Error()
	}
	source.Resting = source.Error == "" && millis.Now() < p.RestsUntil.Add(3*idleSaveInterval)
	if name == providerSource && !s.listsRefunds() {
		source.Warning = cannotListRefunds
	}
	if p.Through != 0 {
		// A one-off check is about the time at which it began.
		source.BehindSeconds = max(millis.Earliest(s.checkStart, millis.Now()).Sub(p.Through), 0).Seconds()
	}
	if len(p.BlindBefore) > 0 {
		source.BlindBefore = slices.Max(slices.Collect(maps.Values(p.BlindBefore))).Time()
	}
	return source
}

func (s *Service) describeStages(all totalsByStage) (stages []Stage) {
	for _, st := range s.stages() {
		t := all.of(st)
		stages = append(stages, Stage{Name: st.String(), Count: t.Count, Undecodable: t.Undecodable, Sums: t.Sums, Delays: t.Delays.percentiles()})
	}
	return stages
}
