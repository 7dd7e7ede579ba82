// Command dbos is the whole pipeline on DBOS Transact, with no Kafka: the API
// stores an order and starts a durable workflow, which charges it.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"

	"example.com/payonce/bench/internal/peer"
)

var (
	listen      = flag.String("listen", "127.0.0.1:8080", "address of the API")
	databaseURL = flag.String("database", "", "PostgreSQL's URL")
	providerURL = flag.String("provider", "", "the mock provider's URL")
	concurrency = flag.Int("concurrency", 0, "workflows that a queue runs at once; 0 starts each directly, with no queue")
)

// queuePoll replaces the default of a second, which would leave workers idle.
const queuePoll = 20 * time.Millisecond

type shop struct {
	dbos     dbos.Context
	db       *pgxpool.Pool
	source   *dbos.DataSource
	queue    dbos.Queue // nil without a queue
	provider *peer.Provider
}

func main() {
	flag.Parse()
	log.Fatal(run(context.Background()))
}

func run(ctx context.Context) (err error) {
	s := &shop{provider: peer.NewProvider(*providerURL)}
	if s.db, err = peer.OpenPool(ctx, *databaseURL); err != nil {
		return err
	}
	// On the system database's own pool, a transaction and its checkpoint are one commit.
	if s.dbos, err = dbos.NewContext(ctx, dbos.Config{AppName: "shop", SystemDBPool: s.db}); err != nil {
		return err
	}
	if s.source, err = dbos.NewDataSource(s.dbos, s.db); err != nil {
		return err
	}
	dbos.RegisterWorkflow(s.dbos, s.pay)
	if err := dbos.Launch(s.dbos); err != nil {
		return err
	}
	if *concurrency > 0 {
		s.queue, err = dbos.RegisterQueue(s.dbos, "payments",
			dbos.WithWorkerConcurrency(*concurrency), dbos.WithQueueBasePollingInterval(queuePoll))
		if err != nil {
			return err
		}
	}

	http.HandleFunc("POST /v1/orders", s.create)
	http.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	return http.ListenAndServe(*listen, nil)
}
