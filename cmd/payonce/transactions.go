package main

import (
	"example.com/payonce/internal/kafka"
)

// watchTransactions repairs the transactions that Kafka leaves open on cluster.Topics or on the
// groups' positions, and fails /readyz for one that it cannot repair.
func (p *process) watchTransactions(cluster kafka.Config, groups ...string) {
	watchdog := kafka.NewWatchdog(cluster, groups, p.log, p.metrics)
	p.server.AddReadyCheck("Kafka transactions", watchdog.Ready)
	p.tasks = append(p.tasks, watchdog.Run)
}

// topics are the full names of the pipeline's topics.
func (p parts) topics() (names []string) {
	for _, topic := range append(p.chain.Topics(), kafka.PaymentsTopic, kafka.CommandsTopic, kafka.EventsTopic, kafka.RecoveryTopic, kafka.OwnersTopic) {
		names = append(names, p.kafka.Name(topic))
	}
	return names
}

// transactionalGroups are the full names of the groups whose positions are committed in transactions.
// The status, events and recovery groups write no records, so they commit without one.
func (p parts) transactionalGroups() []string {
	groups := []string{kafka.PaymentGroup, kafka.CommandsTopic, "order_outbox-relay", "payment_outbox-relay", "replay_outbox-relay"}
	for _, step := range p.chain.Retries {
		groups = append(groups, step.Topic)
	}
	for i, group := range groups {
		groups[i] = p.kafka.Name(group)
	}
	return groups
}
