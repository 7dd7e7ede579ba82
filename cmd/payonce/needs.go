package main

import (
	"slices"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

// pipelineServices are the names that needsOf knows.
var pipelineServices = []string{"order", "payment", "retry"}

// needs is what some of the pipeline's services use, and so what their users must have rights to.
type needs struct {
	kafka   preflight.Access
	tables  []database.Tables
	orders  bool // the order service is among them
	charges bool // one of them uses the ledger and the provider
}

func needsOf(chain retrytopic.Chain, services ...string) needs {
	n := needs{orders: slices.Contains(services, "order"), charges: slices.Contains(services, "payment") || slices.Contains(services, "retry")}
	access, failures := &n.kafka, chain.Topics()[1:] // the retry topics and the dead letters
	consume := func(groups ...string) {
		for _, group := range groups {
			access.Groups, access.TransactionalIDs = append(access.Groups, group), append(access.TransactionalIDs, group+"-*")
		}
	}
	relay := func(outbox string) {
		access.Groups, access.TransactionalIDs = append(access.Groups, outbox+"-relay"), append(access.TransactionalIDs, outbox+"-relay")
	}

	if n.orders {
		n.tables = append(n.tables, order.Tables())
		access.Reads = []string{kafka.OrdersTopic, kafka.PaymentsTopic, kafka.EventsTopic, kafka.RecoveryTopic, kafka.OwnersTopic}
		access.Writes = []string{kafka.OrdersTopic, kafka.CommandsTopic, kafka.RecoveryTopic, kafka.OwnersTopic}
		access.WatchedGroups = append([]string{kafka.PaymentGroup}, failures...)
		consume(kafka.StatusGroup, kafka.EventsGroup, "order-recovery")
		relay("order_outbox")
	}
	if n.charges {
		n.tables = append(n.tables, payment.Tables())
		for _, topic := range kafka.PipelineTopics(len(chain.Retries)) {
			access.Reads, access.Writes = append(access.Reads, topic.Name), append(access.Writes, topic.Name)
		}
		relay("payment_outbox")
	}
	if slices.Contains(services, "payment") {
		consume(kafka.PaymentGroup, kafka.CommandsTopic, "payment-recovery")
	}
	if slices.Contains(services, "retry") {
		n.tables = append(n.tables, deadletter.Tables())
		for _, step := range chain.Retries {
			consume(step.Topic)
		}
		access.Groups = append(access.Groups, kafka.DeadLetterTopic) // it commits outside any transaction
		relay("replay_outbox")
	}
	if n.orders || n.charges {
		n.tables = append(n.tables, recovery.Tables())
	}
	return n
}
