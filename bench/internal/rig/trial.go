package rig

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

// Plan is what a trial is set up with.
type Plan struct {
	Name            string
	ProviderLatency time.Duration
	// OrderPartitions, when set, replaces the default of the orders topic.
	OrderPartitions int
	// Flags go to setup and to every payonce service.
	Flags []string
	// FirstRelease runs that release's setup and services. The provider and the registry stay today's.
	FirstRelease bool
	// Prefilled starts from a copy of the database that Rig.Prefill made.
	Prefilled bool
}

// Trial is a fresh database, set of topics and provider, and the processes that use them.
type Trial struct {
	Kafka       kafka.Config
	DatabaseURL string
	RegistryURL string
	DB          *pgx.Conn
	Provider    *Process

	rig       *Rig
	plan      Plan
	id        string
	program   string   // whose setup and services run
	env       []string // of its services
	client    *kgo.Client
	processes map[string][]*Process // by component
}

// Try runs measure on a new trial, and then removes all that it made.
func (r *Rig) Try(ctx context.Context, plan Plan, measure func(*Trial) error) (err error) {
	// One registry for all trials would reach its limit on subjects.
	registry, err := r.Serve(ctx, plan.Name+"-registry", nil, r.cfg.Payonce, "registry")
	if err != nil {
		return err
	}
	defer registry.child.Kill()

	id := "bench_" + strings.ToLower(rand.Text()[:8])
	t := &Trial{
		Kafka:       kafka.Config{Brokers: []string{r.broker()}, Prefix: strings.ReplaceAll(id, "_", "-") + "-"},
		DatabaseURL: r.databaseURL(id), RegistryURL: registry.URL(),
		rig: r, plan: plan, id: id, program: r.Payonce(), env: r.cfg.Env, processes: map[string][]*Process{},
	}
	if plan.FirstRelease {
		t.env = nil // a baseline keeps its defaults
		if t.program, err = r.firstRelease(ctx); err != nil {
			return err
		}
	}
	if t.client, err = t.Kafka.NewClient(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.remove(context.WithoutCancel(ctx))) }()
	if err := t.setUp(ctx); err != nil {
		return err
	}
	return measure(t)
}

func (t *Trial) setUp(ctx context.Context) (err error) {
	if t.plan.Prefilled {
		err = t.copyTemplate(ctx)
	} else {
		err = t.rig.administer(ctx, "CREATE DATABASE "+t.id)
	}
	if err != nil {
		return err
	}
	if t.DB, err = pgx.Connect(ctx, t.DatabaseURL); err != nil {
		return err
	}
	if t.plan.OrderPartitions > 0 {
		if err := t.CreateTopics(ctx, t.plan.OrderPartitions, kafka.OrdersTopic); err != nil {
			return err
		}
	}
	if err := t.Command(ctx, "setup"); err != nil {
		return err
	}
	t.Provider, err = t.Serve(ctx, "provider", nil, t.rig.Payonce(), "provider", "--provider-latency", t.plan.ProviderLatency.String())
	if err == nil && t.plan.Prefilled {
		// The mock knows none of the stored intents, so the services would take the ledger for another account's.
		err = t.Command(ctx, "bind", "--provider-url", t.Provider.URL())
	}
	return err
}

// Command runs a payonce command, such as setup, on the trial's parts.
func (t *Trial) Command(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, t.program, append(args, t.partsFlags()...)...)
	cmd.Env = cleanEnv()
	_, err := output(cmd)
	return err
}

func (t *Trial) remove(ctx context.Context) error {
	defer t.client.Close()
	for _, processes := range t.processes {
		for _, p := range processes {
			p.child.Kill()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if t.DB != nil {
		_ = t.DB.Close(ctx)
	}
	admin := kadm.NewClient(t.client)
	topics, err := admin.ListTopics(ctx)
	if err == nil {
		others := func(topic string) bool { return !strings.HasPrefix(topic, t.Kafka.Prefix) }
		_, err = admin.DeleteTopics(ctx, slices.DeleteFunc(topics.Names(), others)...)
	}
	return errors.Join(err, t.rig.administer(ctx, "DROP DATABASE IF EXISTS "+t.id+" WITH (FORCE)"))
}

// JDBCURL is DatabaseURL for Java.
func (t *Trial) JDBCURL() string {
	return fmt.Sprintf("jdbc:postgresql://127.0.0.1:%d/%s?user=payonce&sslmode=disable", t.rig.cfg.PostgresPort, t.id)
}

// CreateTopics takes names without the trial's prefix.
func (t *Trial) CreateTopics(ctx context.Context, partitions int, names ...string) error {
	topics := make([]kafka.Topic, len(names))
	for i, name := range names {
		topics[i].Name = name
	}
	return kafka.EnsureTopics(ctx, t.Kafka, kafka.Layout{Partitions: partitions}, topics...)
}

func (t *Trial) partsFlags() []string {
	return append([]string{
		"--brokers", t.rig.broker(), "--topic-prefix", t.Kafka.Prefix, "--registry", t.RegistryURL, "--database", t.DatabaseURL,
	}, t.plan.Flags...)
}

// Service starts one of payonce's services.
func (t *Trial) Service(ctx context.Context, command string, flags ...string) (*Process, error) {
	args := slices.Concat([]string{command, "--provider-url", t.Provider.URL()}, t.partsFlags(), flags)
	return t.Serve(ctx, command, t.env, t.program, args...)
}

// Serve is Rig.Serve for a process that belongs to the trial. Its CPU time counts for the component.
func (t *Trial) Serve(ctx context.Context, component string, env []string, program string, args ...string) (*Process, error) {
	p, err := t.rig.Serve(ctx, t.label(component), env, program, args...)
	if err == nil {
		t.processes[component] = append(t.processes[component], p)
	}
	return p, err
}

// Launch starts a program without routes. Its CPU time counts for the component.
func (t *Trial) Launch(component, program string, args ...string) error {
	p, err := t.rig.launch(t.label(component), nil, program, args...)
	if err == nil {
		t.processes[component] = append(t.processes[component], p)
	}
	return err
}

func (t *Trial) label(component string) string {
	return fmt.Sprintf("%s-%s-%d", t.plan.Name, component, len(t.processes[component])+1)
}

// AwaitGroup waits until the group has so many members, and no rebalance is under way.
func (t *Trial) AwaitGroup(ctx context.Context, group string, members int) error {
	group = t.Kafka.Name(group)
	return Await(ctx, fmt.Sprintf("%d members in group %s", members, group), startPatience, func() (bool, error) {
		described, _ := kadm.NewClient(t.client).DescribeGroups(ctx, group) // it fails until the group exists
		return described[group].State == "Stable" && len(described[group].Members) == members, t.Alive()
	})
}

// Alive fails when a process of the trial has ended.
func (t *Trial) Alive() (err error) {
	for _, processes := range t.processes {
		for _, p := range processes {
			err = errors.Join(err, p.alive())
		}
	}
	return err
}

// CPU is the processor time used so far, by component. "load" is this process.
func (t *Trial) CPU() (map[string]time.Duration, error) {
	_, own, err := processCPU(os.Getpid())
	if err != nil {
		return nil, err
	}
	used := map[string]time.Duration{"load": own}
	for part, pid := range t.rig.pids {
		if used[part], err = familyCPU(pid); err != nil {
			return nil, err
		}
	}
	for component, processes := range t.processes {
		for _, p := range processes {
			cpu, err := p.CPU()
			if err != nil {
				return nil, err
			}
			used[component] += cpu
		}
	}
	return used, nil
}

// PeakMB is the most memory that any process of the component has had resident.
func (t *Trial) PeakMB(component string) (highest float64, err error) {
	for _, p := range t.processes[component] {
		peak, err := p.PeakMB()
		if err != nil {
			return 0, err
		}
		highest = max(highest, peak)
	}
	return highest, nil
}

// Charged is how many charges the provider has made.
func (t *Trial) Charged(ctx context.Context) (count int, err error) {
	const metric = "payonce_mock_charges_total "
	err = t.Provider.get(ctx, "/metrics", func(body io.Reader) error {
		for lines := bufio.NewScanner(body); lines.Scan(); {
			if value, ok := strings.CutPrefix(lines.Text(), metric); ok {
				charges, err := strconv.ParseFloat(value, 64)
				count = int(charges)
				return err
			}
		}
		return errors.New("the provider has no metric " + metric)
	})
	return count, err
}

// Produce writes count records straight to Kafka.
func (t *Trial) Produce(ctx context.Context, count int, record func(number int) (*kgo.Record, error)) error {
	promise := kgo.AbortingFirstErrPromise(t.client)
	for number := range count {
		r, err := record(number)
		if err != nil {
			return err
		}
		t.client.Produce(ctx, r, promise.Promise())
	}
	return promise.Err()
}
