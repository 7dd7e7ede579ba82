// Command river is the whole pipeline on River, with no Kafka: the API stores an
// order and its job in one transaction, and a worker charges it.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"example.com/payonce/bench/internal/peer"
)

var (
	listen      = flag.String("listen", "127.0.0.1:8080", "address of the API")
	databaseURL = flag.String("database", "", "PostgreSQL's URL")
	providerURL = flag.String("provider", "", "the mock provider's URL")
	concurrency = flag.Int("concurrency", 1024, "jobs that are worked at once")
)

const (
	// fetchCooldown replaces the default of 100 ms, for which a free worker would stand idle. River's
	// own benchmark takes 2 ms for jobs that do nothing. Ours take 100 ms, so fewer, larger fetches do.
	fetchCooldown = 20 * time.Millisecond
	// fetchPoll replaces the default of a second, as in River's benchmark. It covers the
	// notifications that River leaves out during a cooldown.
	fetchPoll = 20 * time.Millisecond
)

func main() {
	flag.Parse()
	log.Fatal(run(context.Background()))
}

func run(ctx context.Context) error {
	ledger, err := peer.OpenPool(ctx, *databaseURL)
	if err != nil {
		return err
	}
	// In the workers' pool, each fetch, completion and new order would queue behind hundreds of workers.
	queue, err := pgxpool.New(ctx, *databaseURL+"&pool_max_conns=8")
	if err != nil {
		return err
	}
	driver := riverpgxv5.New(queue)
	migrator, err := rivermigrate.New(driver, nil)
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}

	workers := river.NewWorkers()
	river.AddWorker(workers, &charger{db: ledger, provider: peer.NewProvider(*providerURL)})
	jobs, err := river.NewClient(driver, &river.Config{
		FetchCooldown: fetchCooldown, FetchPollInterval: fetchPoll, Workers: workers,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: *concurrency}},
	})
	if err != nil {
		return err
	}
	if err := jobs.Start(ctx); err != nil {
		return err
	}

	s := &shop{db: queue, jobs: jobs, waiting: make(chan *request, maxGroup)}
	go s.storeGroups(ctx) // it ends with the process
	http.HandleFunc("POST /v1/orders", s.create)
	http.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	return http.ListenAndServe(*listen, nil)
}
