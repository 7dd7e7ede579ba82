package main

import (
	"context"
	"slices"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

const (
	providerLatency = 50 * time.Millisecond
	stockPartitions = 12
	paymentGroup    = "payment"
	// jvmWarmUps is how many times the warm-up a JVM under full load needs, to
	// finish compiling on two cores.
	jvmWarmUps = 5
	// shareMembers divides stockPartitions, so that each member has as much work as the next.
	shareMembers = 4
)

// standard is the plan of a trial with nothing special.
var standard = rig.Plan{ProviderLatency: providerLatency}

// A contender has at most one setting: its partitions, or its concurrency.
type contender struct {
	measure func(b *bench, ctx context.Context, name string, setting int)
	// candidates are what a sweep tries. Without any, the setting is stockPartitions.
	candidates []int
}

var contenders = map[string]contender{
	report.Payonce:      {measure: (*bench).payonce},
	report.FirstRelease: {measure: (*bench).firstRelease},
	"watermill-12":      {measure: (*bench).watermill},
	"watermill-best":    {measure: (*bench).watermill, candidates: []int{96, 192, 384}},
	"spring-12":         {measure: (*bench).spring},
	"spring-best":       {measure: (*bench).spring, candidates: []int{48, 96, 192}},
	"parallel":          {measure: (*bench).parallel, candidates: []int{128, 256, 512}},
	"share":             {measure: (*bench).share, candidates: []int{512, 1024, 2048}},
	"river":             {measure: (*bench).river, candidates: []int{256, 512, 1024}},
	"dbos":              {measure: (*bench).dbos, candidates: []int{0, 128, 256, 512}},
	"ceiling":           {measure: (*bench).ceiling, candidates: []int{1024, 2048, 4096}},
}

func (b *bench) chosen() []string {
	return slices.DeleteFunc(slices.Clone(report.Contenders), func(name string) bool {
		if name == report.FirstRelease && !b.hasFirstRelease {
			return true
		}
		return !slices.Contains(b.Contenders, "all") && !slices.Contains(b.Contenders, name) &&
			(!slices.Contains(b.Contenders, "peers") || !slices.Contains(report.Peers, name))
	})
}

func (b *bench) throughput(ctx context.Context) {
	for _, name := range b.chosen() {
		setting, given := b.Set[name]
		if contenders[name].candidates == nil {
			setting = stockPartitions
		} else if !given {
			setting = b.best[name]
		}
		contenders[name].measure(b, ctx, "throughput/"+name, setting)
	}
}

func (b *bench) payonce(ctx context.Context, name string, _ int) {
	b.saturateRelease(ctx, name, report.Payonce)
}

func (b *bench) firstRelease(ctx context.Context, name string, _ int) {
	b.saturateRelease(ctx, name, report.FirstRelease)
}

func (b *bench) saturateRelease(ctx context.Context, name, release string) {
	b.releaseTrial(ctx, name, release, standard, func(p pipeline, m *report.Measurement) error {
		m.Note = "defaults, 12 partitions"
		return b.saturate(ctx, p, b.WarmUp, m)
	})
}
