package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	"payonce":        {measure: (*bench).payonce},
	"watermill-12":   {measure: (*bench).watermill},
	"watermill-best": {measure: (*bench).watermill, candidates: []int{96, 192, 384}},
	"spring-12":      {measure: (*bench).spring},
	"spring-best":    {measure: (*bench).spring, candidates: []int{48, 96, 192}},
	"dbos":           {measure: (*bench).dbos, candidates: []int{0, 128, 256, 512}},
	"ceiling":        {measure: (*bench).ceiling, candidates: []int{1024, 2048, 4096}},
}

func (b *bench) chosen() []string {
	return slices.DeleteFunc(slices.Clone(report.Contenders), func(name string) bool {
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
	b.trial(ctx, name, standard, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = "defaults, 12 partitions"
		p, err := startPayonce(ctx, t, 1)
		if err != nil {
			return err
		}
		return b.saturate(ctx, p, b.WarmUp, m)
	})
}

// startPayonce starts the three services as they are deployed. The flags are for the payment processes.
func startPayonce(ctx context.Context, t *rig.Trial, payments int, flags ...string) (pipeline, error) {
	p, err := startOrders(ctx, t)
	if err != nil {
		return p, err
	}
	if _, err := t.Service(ctx, "retry"); err != nil {
		return p, err
	}
	for range payments {
		payment, err := t.Service(ctx, "payment", flags...)
		if err != nil {
			return p, err
		}
		p.payment = payment
	}
	log.Printf("  order at %s, payment at %s", p.api.URL(), p.payment.URL())
	return p, t.AwaitGroup(ctx, paymentGroup, payments)
}

// startOrders starts payonce's order service, which the Kafka peers use too.
func startOrders(ctx context.Context, t *rig.Trial) (pipeline, error) {
	api, err := t.Service(ctx, "order")
	return pipeline{Trial: t, api: api, countPaid: `SELECT sum(paid)::bigint FROM order_totals`}, err
}

func (b *bench) watermill(ctx context.Context, name string, partitions int) {
	b.kafkaPeer(ctx, name, partitions, b.WarmUp, func(t *rig.Trial) error {
		program, err := b.rig.BuildGo(ctx, "bench/watermill")
		if err != nil {
			return err
		}
		if err := t.CreateTopics(ctx, 1, "poison"); err != nil {
			return err
		}
		return t.Consume(ctx, "payment", paymentGroup, 1, program, "-broker", t.Kafka.Brokers[0], "-prefix", t.Kafka.Prefix,
			"-registry", t.RegistryURL, "-database", t.DatabaseURL, "-provider", t.Provider.URL())
	})
}

func (b *bench) spring(ctx context.Context, name string, partitions int) {
	warmUp := jvmWarmUps * b.WarmUp
	if partitions <= stockPartitions {
		warmUp = 2 * b.WarmUp // it waits for the provider, not for the CPU
	}
	b.kafkaPeer(ctx, name, partitions, warmUp, func(t *rig.Trial) error {
		jar, err := b.rig.BuildJar(ctx, "bench/spring")
		if err != nil {
			return err
		}
		java := "java"
		if home := os.Getenv("JAVA_HOME"); home != "" {
			java = filepath.Join(home, "bin", "java")
		}
		return t.Consume(ctx, "payment", paymentGroup, partitions, java,
			"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-Dhttp.maxConnections="+strconv.Itoa(partitions+8), "-jar", jar,
			"--spring.kafka.bootstrap-servers="+t.Kafka.Brokers[0], "--spring.datasource.url="+t.JDBCURL(),
			"--peer.prefix="+t.Kafka.Prefix, "--peer.consumers="+strconv.Itoa(partitions),
			"--peer.registry="+t.RegistryURL, "--peer.provider="+t.Provider.URL())
	})
}

// kafkaPeer measures a consumer of the orders topic that takes the place of the payment service.
func (b *bench) kafkaPeer(ctx context.Context, name string, partitions int, warmUp time.Duration, start func(*rig.Trial) error) {
	plan := standard
	plan.OrderPartitions = partitions
	b.trial(ctx, name, plan, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = fmt.Sprintf("%d partitions", partitions)
		p, err := startOrders(ctx, t)
		if err != nil {
			return err
		}
		if err := start(t); err != nil {
			return err
		}
		return b.saturate(ctx, p, warmUp, m)
	})
}

func (b *bench) dbos(ctx context.Context, name string, concurrency int) {
	b.trial(ctx, name, standard, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = fmt.Sprintf("queue of %d at once", concurrency)
		if concurrency == 0 {
			m.Note = "no queue"
		}
		program, err := b.rig.BuildGo(ctx, "bench/dbos")
		if err != nil {
			return err
		}
		api, err := t.Serve(ctx, "dbos", nil, program,
			"-database", t.DatabaseURL, "-provider", t.Provider.URL(), "-concurrency", strconv.Itoa(concurrency))
		if err != nil {
			return err
		}
		return b.saturate(ctx, pipeline{Trial: t, api: api, countPaid: `SELECT count(*) FROM payments`}, b.WarmUp, m)
	})
}
