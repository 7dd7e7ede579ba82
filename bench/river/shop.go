package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"example.com/payonce/bench/internal/peer"
)

const (
	maxGroup = 1000
	// groupEvery is the shortest time between two transactions, so that each has orders to share its cost.
	groupEvery = 10 * time.Millisecond
)

type shop struct {
	db      *pgxpool.Pool
	jobs    *river.Client[pgx.Tx]
	waiting chan *request
}

type storedOrder struct {
	peer.Order
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"created_at"`
}

type request struct {
	key    string
	asked  peer.Order
	stored storedOrder // an earlier order, if the key is a repeat
	done   chan error
}

// create answers 202 once the order and its job are both on disk.
func (s *shop) create(w http.ResponseWriter, r *http.Request) {
	req := &request{key: r.Header.Get("Idempotency-Key"), done: make(chan error, 1)}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&req.asked); err != nil || req.key == "" || req.asked.Amount < 1 {
		http.Error(w, "send an order as JSON, with an Idempotency-Key", http.StatusBadRequest)
		return
	}
	req.asked.ID = uuid.Must(uuid.NewV7()).String()
	s.waiting <- req
	if err := <-req.done; err != nil {
		log.Print(err)
		http.Error(w, "the order could not be stored", http.StatusInternalServerError)
		return
	}
	if req.asked.ID = req.stored.ID; req.asked != req.stored.Order {
		http.Error(w, "this Idempotency-Key belongs to another order", http.StatusUnprocessableEntity)
		return
	}

	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Location", "/v1/orders/"+req.stored.ID)
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(req.stored)
}

// storeGroups gives waiting requests one transaction (group commit). River has batch inserts
// for this, and the peers on Kafka get the same from payonce's order service.
func (s *shop) storeGroups(ctx context.Context) {
	for first := range s.waiting {
		next, group := time.Now().Add(groupEvery), []*request{first}
		for range min(len(s.waiting), maxGroup-1) {
			group = append(group, <-s.waiting)
		}
		err := pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error { return s.store(ctx, tx, group) })
		for _, req := range group {
			req.done <- err
		}
		time.Sleep(time.Until(next))
	}
}

// store makes a job only for an order that is new, which spares it River's index of unique jobs.
func (s *shop) store(ctx context.Context, tx pgx.Tx, group []*request) error {
	var ids, keys, customers, currencies, methods []string
	var amounts []int64
	for _, req := range group {
		o := req.asked
		ids, keys, customers = append(ids, o.ID), append(keys, req.key), append(customers, o.CustomerID)
		amounts, currencies, methods = append(amounts, o.Amount), append(currencies, o.Currency), append(methods, o.PaymentMethod)
	}
	now, isNew := time.Now(), map[string]bool{}
	var id string
	rows, _ := tx.Query(ctx, `
		INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, created_at)
		SELECT *, $7::timestamptz FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::text[], $6::text[])
		ON CONFLICT (idempotency_key) DO NOTHING RETURNING id`, ids, keys, customers, amounts, currencies, methods, now)
	if _, err := pgx.ForEachRow(rows, []any{&id}, func() error { isNew[id] = true; return nil }); err != nil {
		return err
	}

	var jobs []river.InsertManyParams
	for _, req := range group {
		o := &req.stored
		if isNew[req.asked.ID] {
			*o = storedOrder{Order: req.asked, Status: "pending", CreatedAt: now}
			jobs = append(jobs, river.InsertManyParams{Args: chargeArgs{req.asked}})
			continue
		}
		err := tx.QueryRow(ctx, `
			SELECT id, customer_id, amount, currency, payment_method, status, created_at FROM orders WHERE idempotency_key = $1`, req.key,
		).Scan(&o.ID, &o.CustomerID, &o.Amount, &o.Currency, &o.PaymentMethod, &o.Status, &o.CreatedAt)
		if err != nil {
			return err
		}
	}
	if len(jobs) == 0 {
		return nil
	}
	_, err := s.jobs.InsertManyFastTx(ctx, tx, jobs)
	return err
}
