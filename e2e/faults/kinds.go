package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/proxy"
)

// errMissed means that a fault found nothing to hit. It is reported, and not counted.
var errMissed = errors.New("nothing to hit")

// kind is a way to hurt the pipeline. Its inject returns once the fault is healed again.
type kind struct {
	name        string
	targets     []string
	least, most int // its length, in the pace's units
	inject      func(ctx context.Context, p *pipeline, f fault) (note string, err error)
}

const (
	killed     = "SIGKILL"
	allKilled  = "SIGKILL of every broker"
	lostCommit = "commit's answer lost"
	lateCommit = "commit arrives late"
)

// kindsOfFault lists what a plan draws from. A kind that is listed twice comes twice as often.
func kindsOfFault(instances int, realParts bool) []*kind {
	var kinds []*kind
	add := func(name string, least, most int, inject func(context.Context, *pipeline, fault) (string, error), targets ...string) {
		kinds = append(kinds, &kind{name, targets, least, most, inject})
	}
	var all, extras []string
	for _, service := range services {
		var named []string
		for i := 1; i <= instances; i++ {
			named = append(named, instanceName(service, i))
		}
		add(killed, 0, 8, kill, named...)
		all, extras = append(all, named...), append(extras, service+"-extra")
	}
	// Ten units outlast the session and transaction timeouts, at either pace.
	add("SIGSTOP", 10, 16, pause, all...)
	add("SIGSTOP", 10, 16, pause, all[instances:2*instances]...)
	add("SIGTERM", 1, 8, terminate, all...)
	add("joins and leaves", 4, 14, addInstance, extras...)
	add(killed, 0, 8, kill, "audit")
	add(killed, 0, 8, kill, "notify")
	add("SIGSTOP", 10, 16, pause, "notify")
	add("away", 5, 15, kill, "registry")

	networks := []string{"provider network"}
	if realParts {
		networks = append(networks, "PostgreSQL network")
		add("SIGKILL of a leader", 2, 8, killBroker(kmsg.Produce, kmsg.TxnOffsetCommit), "broker")
		add("SIGKILL of a coordinator", 2, 8, killBroker(kmsg.EndTxn, kmsg.Heartbeat), "broker")
		add(allKilled, 0, 4, killCluster(request(kmsg.EndTxn)), "broker")
		add("immediate stop", 1, 6, crashPostgres, "PostgreSQL")
	}
	for _, targets := range [][]string{{"Kafka network"}, networks} {
		add("cut", 0, 4, cut, targets...)
		add("delayed", 4, 12, delay, targets...)
		add("half-open", 6, 14, halfOpen, targets...)
	}
	add(lostCommit, 0, 10, loseCommits, "commit answers")
	add(lateCommit, 1, 14, delayCommit, "commit requests")

	add("errors", 4, 12, providerFault("error_rate", 0.3), "provider error_rate")
	add("lost replies", 4, 12, providerFault("lost_reply_rate", 0.2), "provider lost_reply_rate")
	add("slow charges", 4, 12, providerFault("latency_ms", 800), "provider latency_ms")
	add("outage", 3, 12, providerFault("outage", true), "provider outage")
	add("outage of confirms", 3, 10, providerFault("confirm_outage", true), "provider confirm_outage")
	add("rate limit", 4, 10, providerFault("rate_limit", 50), "provider rate_limit")
	add("expired keys", 6, 16, expireKeys, "provider key_ttl_s")
	add("broken cards work", 4, 10, providerFault("healed", true), "provider healed")
	return kinds
}

func kill(ctx context.Context, p *pipeline, f fault) (string, error) {
	victim := p.processes[f.target]
	if victim.current.Load() == nil {
		return "", errMissed
	}
	victim.kill()
	sleep(ctx, f.length)
	victim.start()
	return "", nil
}

func terminate(ctx context.Context, p *pipeline, f fault) (string, error) {
	began := time.Now()
	p.processes[f.target].stop()
	note := fmt.Sprint("stopped in ", time.Since(began).Round(time.Millisecond))
	sleep(ctx, f.length)
	p.processes[f.target].start()
	return note, nil
}

func pause(ctx context.Context, p *pipeline, f fault) (string, error) {
	if strings.HasPrefix(f.target, "payment-") {
		p.keysOutlastFreezes.RLock()
		defer time.AfterFunc(2*time.Second, p.keysOutlastFreezes.RUnlock) // what it was about to send goes out as it thaws
	}
	return "", p.processes[f.target].pause(ctx, f.length)
}

// expireKeys waits until no payment process is frozen. One that thaws between its look for a refund and its
// send, after the key has expired, can refund twice: that is the stated limit of promise 6. A retry
// process confirms too and sends no refunds, so promise 2 still meets both faults at once.
func expireKeys(ctx context.Context, p *pipeline, f fault) (string, error) {
	p.keysOutlastFreezes.Lock()
	defer p.keysOutlastFreezes.Unlock()
	return providerFault("key_ttl_s", 0.05)(ctx, p, f)
}

func addInstance(ctx context.Context, p *pipeline, f fault) (string, error) {
	p.processes[f.target].start()
	sleep(ctx, f.length)
	p.processes[f.target].stop()
	return "", nil
}

// killBroker learns a broker's role from the request that it gets, and kills it before its answer is out.
func killBroker(keys ...kmsg.Key) func(context.Context, *pipeline, fault) (string, error) {
	return func(ctx context.Context, p *pipeline, f fault) (string, error) {
		key := keys[int(f.length.Milliseconds())%len(keys)]
		caught, err := p.catch(ctx, proxy.Answered, request(key))
		if err != nil {
			return "", err
		}
		broker := fmt.Sprint("kafka-", caught.Route+1)
		err = p.parts.script(nil, "kill", broker)
		caught.Drop()
		sleep(ctx, f.length)
		return fmt.Sprintf("%s, as it answered %s", broker, key.Name()), errors.Join(err, p.parts.script(nil, "start", broker))
	}
}

// killCluster kills every broker just as one of them answers a request. After an EndTxn the
// transaction is then decided and its markers are not written yet. Every other time the answer
// still reaches the client, which then has no reason to doubt it. The bystanders die too.
func killCluster(match func(proxy.Request) bool, bystanders ...*process) func(context.Context, *pipeline, fault) (string, error) {
	return func(ctx context.Context, p *pipeline, f fault) (string, error) {
		caught, err := p.catch(ctx, proxy.Answered, match)
		if err != nil {
			return "", err
		}
		err = p.parts.killBrokers()
		note := "as one answered " + kmsg.NameForKey(caught.Key)
		if f.length.Milliseconds()%2 == 0 {
			caught.Release()
		} else {
			caught.Drop()
			note += ", which was lost"
		}
		for _, bystander := range bystanders {
			bystander.kill()
			defer bystander.start()
			note += "; " + bystander.name + " too"
		}
		sleep(ctx, f.length)
		return note, errors.Join(err, p.parts.script(nil, "start", "kafka"))
	}
}

func crashPostgres(ctx context.Context, p *pipeline, f fault) (string, error) {
	err := p.parts.script(nil, "kill", "postgres")
	sleep(ctx, f.length)
	return "", errors.Join(err, p.parts.script(nil, "start", "postgres"))
}

func (p *pipeline) network(target string) *proxy.Proxy {
	switch name, _, _ := strings.Cut(target, " "); name {
	case "Kafka":
		return p.parts.kafka
	case "PostgreSQL":
		return p.parts.sql
	default:
		return p.providerProxy
	}
}

func cut(ctx context.Context, p *pipeline, f fault) (string, error) {
	network := p.network(f.target)
	network.Refuse(true)
	defer network.Refuse(false)
	n := network.Cut()
	sleep(ctx, f.length)
	return counted(n, "connections")
}

func delay(ctx context.Context, p *pipeline, f fault) (string, error) {
	network, by := p.network(f.target), f.length/40
	network.Delay(by)
	defer network.Delay(0)
	sleep(ctx, f.length)
	return fmt.Sprint(by.Round(time.Millisecond), " each way"), nil
}

func halfOpen(ctx context.Context, p *pipeline, f fault) (string, error) {
	n, end := p.network(f.target).Silence()
	defer end()
	sleep(ctx, f.length)
	return counted(n, "connections")
}

// loseCommits goes on losing answers for the fault's length. The client asks again by itself, so
// only a run of losses leaves a service not knowing how its commit went.
func loseCommits(ctx context.Context, p *pipeline, f fault) (string, error) {
	caught, err := p.catch(ctx, proxy.Answered, request(kmsg.EndTxn))
	ctx, cancel := context.WithTimeout(ctx, f.length)
	defer cancel()
	lost := 0
	for ; err == nil; lost++ {
		caught.Drop()
		caught, err = p.catch(ctx, proxy.Answered, request(kmsg.EndTxn))
	}
	return counted(lost, "answers to EndTxn")
}

func delayCommit(ctx context.Context, p *pipeline, f fault) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, f.length+catchLimit)
	defer cancel()
	for {
		caught, err := p.catch(ctx, proxy.Sent, request(kmsg.EndTxn))
		if err != nil {
			return "", err
		}
		// Another fault may take the broker away first.
		if caught.DeliverLate(ctx, f.length) == nil {
			return fmt.Sprint("the broker answered an EndTxn that was ", f.length, " old"), nil
		}
	}
}

func providerFault(name string, value any) func(context.Context, *pipeline, fault) (string, error) {
	return func(ctx context.Context, p *pipeline, f fault) (string, error) {
		err := p.setSwitch(ctx, name, value)
		sleep(ctx, f.length)
		return fmt.Sprint(value), errors.Join(err, p.setSwitch(ctx, name, nil))
	}
}

func counted(n int, what string) (string, error) {
	if n == 0 {
		return "", errMissed
	}
	return fmt.Sprint(n, " ", what), nil
}

// request matches the Kafka requests of one kind that name something, such as a transactional id.
func request(key kmsg.Key, naming ...string) func(proxy.Request) bool {
	return func(r proxy.Request) bool {
		return r.Key == key.Int16() && !slices.ContainsFunc(naming, func(name string) bool { return !r.Contains(name) })
	}
}

// catchLimit is how long a fault waits for its request: other faults may have stalled the pipeline.
const catchLimit = patience / 2

func (p *pipeline) catch(ctx context.Context, stage proxy.Stage, match func(proxy.Request) bool) (*proxy.Caught, error) {
	if ctx.Err() != nil {
		return nil, errMissed
	}
	ctx, cancel := context.WithTimeout(ctx, catchLimit)
	defer cancel()
	caught, err := p.parts.kafka.Trap(stage, match).Wait(ctx)
	if err != nil {
		return nil, errMissed
	}
	return caught, nil
}
