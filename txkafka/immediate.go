package txkafka

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"example.com/payonce/internal/kafkaclient"
)

// immediatePublisher is what PubSub.Immediate returns.
type immediatePublisher struct {
	closing context.Context
	cluster kafkaclient.Cluster
	group   string

	mu         sync.Mutex
	transactor *kafkaclient.Transactor // nil until it is needed, and after a failure
}

func (p *immediatePublisher) Publish(topic string, messages ...*message.Message) error {
	records, err := toRecords(topic, messages)
	if err != nil || len(records) == 0 {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing.Err() != nil {
		return ErrClosed
	}
	if p.transactor != nil && p.transactor.Spent() {
		p.disconnect()
	}
	if p.transactor == nil {
		if p.transactor, err = kafkaclient.NewTransactor(p.closing, p.cluster, newTransactionalID(p.group)); err != nil {
			return err
		}
	}
	err = p.transactor.Commit(context.Background(), records, kafkaclient.Offsets{})
	if err != nil && !errors.Is(err, kafkaclient.ErrAborted) {
		p.disconnect()
	}
	return err
}

// Close hangs up. Until the PubSub is closed too, a later Publish connects again.
func (p *immediatePublisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disconnect()
	return nil
}

func (p *immediatePublisher) disconnect() {
	if p.transactor != nil {
		p.transactor.Close()
		p.transactor = nil
	}
}
