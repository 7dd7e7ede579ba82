package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/google/uuid"

	"example.com/payonce/bench/internal/peer"
)

type storedOrder struct {
	peer.Order
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"created_at"`
}

// create answers 202 once the order and its workflow are both on disk. The
// workflow has the order's id, so a repeated request starts no second one.
func (s *shop) create(w http.ResponseWriter, r *http.Request) {
	var asked peer.Order
	key := r.Header.Get("Idempotency-Key")
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&asked); err != nil || key == "" || asked.Amount < 1 {
		http.Error(w, "send an order as JSON, with an Idempotency-Key", http.StatusBadRequest)
		return
	}

	var o storedOrder
	err := s.db.QueryRow(r.Context(), `
		INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, created_at)
		VALUES ($1, $2, $3, $4, $5, $6, now())
		ON CONFLICT (idempotency_key) DO UPDATE SET status = orders.status
		RETURNING id, customer_id, amount, currency, payment_method, status, created_at`,
		uuid.Must(uuid.NewV7()).String(), key, asked.CustomerID, asked.Amount, asked.Currency, asked.PaymentMethod,
	).Scan(&o.ID, &o.CustomerID, &o.Amount, &o.Currency, &o.PaymentMethod, &o.Status, &o.CreatedAt)
	if asked.ID = o.ID; err == nil && asked != o.Order {
		http.Error(w, "this Idempotency-Key belongs to another order", http.StatusUnprocessableEntity)
		return
	}
	if err == nil {
		options := []dbos.WorkflowOption{dbos.WithWorkflowID(o.ID)}
		if s.queue != nil {
			options = append(options, dbos.WithQueue(s.queue))
		}
		_, err = dbos.RunWorkflow(s.dbos, s.pay, o.Order, options...)
	}
	if err != nil {
		log.Print(err)
		http.Error(w, "the order could not be stored", http.StatusInternalServerError)
		return
	}

	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Location", "/v1/orders/"+o.ID)
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(o)
}

// pay is the workflow. The first step's checkpoint keeps the intent, so the
// ledger is written only once, with the result.
func (s *shop) pay(ctx dbos.Context, o peer.Order) (string, error) {
	retries := dbos.WithStepMaxRetries(2)
	intentID, err := dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) {
		return s.provider.Create(ctx, o)
	}, dbos.WithStepName("create"), retries)
	if err != nil {
		return "", err
	}

	_, err = dbos.RunAsStep(ctx, func(ctx context.Context) (bool, error) {
		return true, s.provider.Confirm(ctx, intentID, o)
	}, dbos.WithStepName("confirm"), retries)
	if err != nil {
		return "", err
	}

	return dbos.RunAsTransaction(ctx, s.source, func(ctx context.Context, tx dbos.Tx) (string, error) {
		_, err := tx.Exec(ctx, `
			WITH paid AS (UPDATE orders SET status = 'paid', completed_at = now() WHERE id = $1 RETURNING *)
			INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, status, intent_id, settled_at)
			SELECT id, customer_id, amount, currency, payment_method, created_at, status, $2, completed_at FROM paid`,
			o.ID, intentID)
		return intentID, err
	}, dbos.WithStepName("settle"))
}
