package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

func (b *bench) watermill(ctx context.Context, name string, partitions int) {
	b.kafkaPeer(ctx, name, fmt.Sprintf("%d partitions", partitions), partitions, b.WarmUp, func(t *rig.Trial) error {
		if err := t.CreateTopics(ctx, 1, "poison"); err != nil {
			return err
		}
		if err := b.launchGo(ctx, t, "bench/watermill"); err != nil {
			return err
		}
		return t.AwaitGroup(ctx, paymentGroup, 1)
	})
}

func (b *bench) share(ctx context.Context, name string, concurrency int) {
	b.kafkaPeer(ctx, name, onStockPartitions(concurrency), stockPartitions, b.WarmUp, func(t *rig.Trial) error {
		if err := t.ConfigureShareGroup(ctx, paymentGroup); err != nil {
			return err
		}
		err := b.launchGo(ctx, t, "bench/share", "-concurrency", strconv.Itoa(concurrency), "-members", strconv.Itoa(shareMembers))
		if err != nil {
			return err
		}
		return t.AwaitShareGroup(ctx, paymentGroup, shareMembers, stockPartitions)
	})
}

func (b *bench) spring(ctx context.Context, name string, partitions int) {
	warmUp := jvmWarmUps * b.WarmUp
	if partitions <= stockPartitions {
		warmUp = 2 * b.WarmUp // it waits for the provider, not for the CPU
	}
	b.kafkaPeer(ctx, name, fmt.Sprintf("%d partitions", partitions), partitions, warmUp, func(t *rig.Trial) error {
		err := b.launchJava(ctx, t, "bench/spring", partitions,
			"--spring.kafka.bootstrap-servers="+t.Kafka.Brokers[0], "--peer.consumers="+strconv.Itoa(partitions))
		if err != nil {
			return err
		}
		return t.AwaitGroup(ctx, paymentGroup, partitions)
	})
}

func (b *bench) parallel(ctx context.Context, name string, concurrency int) {
	b.kafkaPeer(ctx, name, onStockPartitions(concurrency), stockPartitions, jvmWarmUps*b.WarmUp, func(t *rig.Trial) error {
		err := b.launchJava(ctx, t, "bench/parallel", concurrency,
			"--peer.broker="+t.Kafka.Brokers[0], "--peer.concurrency="+strconv.Itoa(concurrency))
		if err != nil {
			return err
		}
		return t.AwaitGroup(ctx, paymentGroup, 1)
	})
}

func onStockPartitions(concurrency int) string {
	return fmt.Sprintf("%d partitions, %d at once", stockPartitions, concurrency)
}

// kafkaPeer measures a consumer of the orders topic that takes the place of the payment service.
func (b *bench) kafkaPeer(ctx context.Context, name, note string, partitions int, warmUp time.Duration, start func(*rig.Trial) error) {
	plan := standard
	plan.OrderPartitions = partitions
	b.trial(ctx, name, plan, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = note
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

func (b *bench) launchGo(ctx context.Context, t *rig.Trial, folder string, flags ...string) error {
	program, err := b.rig.BuildGo(ctx, folder)
	if err != nil {
		return err
	}
	return t.Launch("payment", program, append(flags, "-broker", t.Kafka.Brokers[0], "-prefix", t.Kafka.Prefix,
		"-registry", t.RegistryURL, "-database", t.DatabaseURL, "-provider", t.Provider.URL())...)
}

// launchJava lets each of the peer's threads keep its connection to the provider.
func (b *bench) launchJava(ctx context.Context, t *rig.Trial, folder string, threads int, flags ...string) error {
	jar, err := b.rig.BuildJar(ctx, folder)
	if err != nil {
		return err
	}
	java := "java"
	if home := os.Getenv("JAVA_HOME"); home != "" {
		java = filepath.Join(home, "bin", "java")
	}
	return t.Launch("payment", java, append([]string{
		"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-Dhttp.maxConnections=" + strconv.Itoa(threads+8), "-jar", jar,
		"--spring.datasource.url=" + t.JDBCURL(), "--peer.prefix=" + t.Kafka.Prefix,
		"--peer.registry=" + t.RegistryURL, "--peer.provider=" + t.Provider.URL(),
	}, flags...)...)
}

func (b *bench) dbos(ctx context.Context, name string, concurrency int) {
	note := fmt.Sprintf("queue of %d at once", concurrency)
	if concurrency == 0 {
		note = "no queue"
	}
	b.postgresPeer(ctx, name, note, "bench/dbos", concurrency)
}

func (b *bench) river(ctx context.Context, name string, workers int) {
	b.postgresPeer(ctx, name, fmt.Sprintf("%d workers", workers), "bench/river", workers)
}

// postgresPeer measures a whole pipeline in one process, with no Kafka.
func (b *bench) postgresPeer(ctx context.Context, name, note, folder string, concurrency int) {
	b.trial(ctx, name, standard, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = note
		program, err := b.rig.BuildGo(ctx, folder)
		if err != nil {
			return err
		}
		api, err := t.Serve(ctx, "app", nil, program,
			"-database", t.DatabaseURL, "-provider", t.Provider.URL(), "-concurrency", strconv.Itoa(concurrency))
		if err != nil {
			return err
		}
		return b.saturate(ctx, pipeline{Trial: t, api: api, countPaid: `SELECT count(*) FROM payments WHERE status = 'paid'`}, b.WarmUp, m)
	})
}
