package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"example.com/payonce/bench/internal/peer"
	"example.com/payonce/schemas"
)

type charger struct {
	db       *pgxpool.Pool
	provider *peer.Provider
	orders   *schemas.Codec[schemas.OrderCreated]
	results  *schemas.Codec[schemas.PaymentCompleted]
}

// handle returns the result, which the router publishes before it acks the order.
func (c *charger) handle(msg *message.Message) ([]*message.Message, error) {
	event, err := c.orders.Decode(msg.Context(), msg.Payload, nil)
	if err != nil {
		return nil, err
	}
	o := peer.Order{ID: event.OrderID, CustomerID: event.CustomerID, Amount: event.Amount, Currency: event.Currency, PaymentMethod: event.PaymentMethod}
	intentID, err := c.charge(msg.Context(), o)
	if err != nil {
		return nil, err
	}
	payload, err := c.results.Encode(schemas.PaymentCompleted{
		OrderID: o.ID, Status: schemas.StatusPaid, Amount: o.Amount, Currency: o.Currency, ProviderRef: intentID, CompletedAt: time.Now(),
	})
	if err != nil {
		return nil, err
	}
	result := message.NewMessage(watermill.NewUUID(), payload)
	result.Metadata.Set(keyMetadata, o.ID)
	return []*message.Message{result}, nil
}

// charge stores the intent before it is confirmed, so that a redelivery confirms the same one.
func (c *charger) charge(ctx context.Context, o peer.Order) (intentID string, err error) {
	if intentID, err = c.provider.Create(ctx, o); err != nil {
		return "", err
	}
	var status string
	err = c.db.QueryRow(ctx, `
		INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, intent_id, received_at)
		VALUES ($1, $2, $3, $4, $5, $6, now())
		ON CONFLICT (order_id) DO UPDATE SET status = payments.status
		RETURNING intent_id, status`,
		o.ID, o.CustomerID, o.Amount, o.Currency, o.PaymentMethod, intentID).Scan(&intentID, &status)
	if err != nil || status == "paid" {
		return intentID, err
	}
	if err := c.provider.Confirm(ctx, intentID, o); err != nil {
		return "", err
	}
	_, err = c.db.Exec(ctx, `UPDATE payments SET status = 'paid', settled_at = now() WHERE order_id = $1`, o.ID)
	return intentID, err
}
