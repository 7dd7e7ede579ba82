package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
)

// A loss takes a store back in time. Its prepare marks the moment to go back to, and returns the blow.
type loss struct {
	name    string
	prepare func(ctx context.Context, p *pipeline) (strike func() error, err error)
}

var losses = []loss{
	{"restore of the orders", restoreOf("order")},
	{"restore of the ledger", restoreOf("payment")},
	{"restore of both databases", restoreOf("order", "payment")},
	{"failover to a lagging standby", lagStandby},
	{"wiped Kafka", func(_ context.Context, p *pipeline) (func() error, error) { return p.wipeKafka, nil }},
}

func restoreOf(owners ...string) func(context.Context, *pipeline) (func() error, error) {
	return func(_ context.Context, p *pipeline) (func() error, error) {
		var restores []func()
		for _, service := range owners {
			restores = append(restores, testenv.Dump(p.t, p.databases[service]))
		}
		return func() error {
			for _, restore := range restores {
				restore()
			}
			return nil
		}, nil
	}
}

// lagStandby starts a standby that streams from the primary, and then stops it from receiving more.
func lagStandby(ctx context.Context, p *pipeline) (func() error, error) {
	if err := p.parts.script(nil, "standby"); err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "postgres", User: url.User("payonce"), Host: p.parts.standby, Path: "payonce", RawQuery: "sslmode=disable"}
	conn, err := pgx.Connect(ctx, address.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if _, err = conn.Exec(ctx, `ALTER SYSTEM SET primary_conninfo = ''`); err == nil {
		_, err = conn.Exec(ctx, `SELECT pg_reload_conf()`)
	}
	return func() error { return p.parts.script(nil, "failover") }, err
}

// wipeKafka brings the brokers back with empty disks.
func (p *pipeline) wipeKafka() error {
	p.wiped, p.witness = append(p.wiped, p.witness.Abandon()), nil
	err := p.parts.killBrokers()
	for i := range p.parts.brokers {
		err = errors.Join(err, os.RemoveAll(filepath.Join(p.parts.dir, fmt.Sprint("kafka-", i+1), "data")))
	}
	return errors.Join(err, p.parts.script(nil, "start", "kafka"))
}

// sufferLosses deals n losses from a shuffled deck, and recovers from each before the next.
func (p *pipeline) sufferLosses(ctx context.Context, seed uint64, n int) (incidents []incident) {
	dice := rand.New(rand.NewPCG(seed, 3))
	var deck []int
	for range n {
		if len(deck) == 0 {
			deck = dice.Perm(len(losses))
		}
		l, from := losses[deck[0]], time.Now()
		deck = deck[1:]
		p.t.Logf("%s %s (%d orders so far)", from.UTC().Format("15:04:05.000"), l.name, p.book.customers.Load())
		note, err := p.suffer(ctx, l, dice)
		incidents = append(incidents, incident{l.name, "state", from, time.Now(), note, err != nil})
		if err != nil {
			p.trouble("%s: %v", l.name, err)
			break
		}
	}
	return incidents
}

func (p *pipeline) suffer(ctx context.Context, l loss, dice *rand.Rand) (note string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	p.stateLost = true
	acceptedBefore, askedBefore := len(p.book.lines()), len(p.book.requestsSoFar())
	strike, err := l.prepare(ctx, p)
	if err != nil {
		return "", err
	}
	// The period that will be lost has an ordinary fault in it.
	ordinary := pick(dice, []*kind{
		{name: killed, inject: kill, targets: []string{"order-1", "payment-1", "retry-1"}},
		{name: "errors", inject: providerFault("error_rate", 0.3), targets: []string{"provider"}},
		{name: "lost replies", inject: providerFault("lost_reply_rate", 0.2), targets: []string{"provider"}},
	})
	p.inject(ctx, []fault{{ordinary, pick(dice, ordinary.targets), time.Second, time.Second}}, time.Duration(2500+dice.IntN(3000))*time.Millisecond)

	note = "under running services"
	var stopped []*process
	if dice.IntN(3) == 0 {
		note, stopped = "with the services killed", p.allInstances()
	}
	for _, service := range stopped {
		service.kill()
	}
	if err := strike(); err != nil {
		return note, err
	}
	inDoubt, asked := p.book.lines()[acceptedBefore:], p.book.requestsSoFar()[askedBefore:]
	if stopped != nil {
		p.setUp(ctx) // as Compose does: without topics the services would not start
	}
	for _, service := range stopped {
		service.start()
	}

	// Clients send the lost period's orders again at once, so some keys arrive before the alarm.
	var resending sync.WaitGroup
	defer resending.Wait()
	for _, line := range inDoubt {
		resending.Go(func() {
			if p.send(ctx, line.Content) != line.ID {
				p.board.post(line.ID, forgotten)
			}
		})
	}
	// So do they with its cancels, captures and refunds: at once, and again when the order has been put back.
	askAgain := func() {
		for _, r := range asked {
			if r.Accepted && (r.Action == check.AskCancel || r.Action == check.AskCapture || r.Action == check.AskRefund) {
				resending.Go(func() { p.ask(ctx, check.Request{OrderID: r.OrderID, Action: r.Action, Key: r.Key, Amount: r.Amount}) })
			}
		}
	}
	askAgain()
	if !p.awaitAlarm(ctx) {
		return note, errors.New("no service raised an alarm")
	}
	if dice.IntN(3) == 0 {
		brief, cancel := context.WithTimeout(ctx, time.Duration(300+dice.IntN(2000))*time.Millisecond)
		_ = p.recover(brief) // it is killed, unless it is quick
		cancel()
		note += "; the first recover was cut short"
	}
	if err := p.recover(ctx); err != nil {
		return note, err
	}
	if p.witness == nil {
		p.watch()
	}
	if err := startAll(ctx, p.allInstances()...); err != nil {
		return note, err
	}
	err = p.awaitEnd(ctx, p.placeProbes(ctx, check.FlakyOnce)...)
	askAgain()
	return note, err
}

func (p *pipeline) allInstances() (all []*process) {
	for _, service := range services {
		for i := 1; i <= p.instances; i++ {
			all = append(all, p.instance(service, i))
		}
	}
	return all
}

// awaitAlarm reports whether some service asks for `payonce recover` before ctx ends.
func (p *pipeline) awaitAlarm(ctx context.Context) bool {
	for ; ctx.Err() == nil; sleep(ctx, 200*time.Millisecond) {
		for _, service := range p.allInstances() {
			no, refused := errors.AsType[refusal](call(ctx, http.MethodGet, service.url()+"/readyz", nil, nil))
			if refused && strings.Contains(no.body, "run `payonce recover`") {
				return true
			}
		}
	}
	return false
}

// recover keeps the command's output in the logs.
func (p *pipeline) recover(ctx context.Context) error {
	log, err := os.OpenFile(filepath.Join(p.logs, "recover.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	fmt.Fprintln(log, "---", time.Now().UTC().Format("15:04:05.000"))
	cmd := p.command(ctx, "recover", fmt.Sprint("--partitions=", p.partitions), "--order-database="+p.databases["order"])
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("payonce recover: %w: see %s", err, log.Name())
	}
	return nil
}
