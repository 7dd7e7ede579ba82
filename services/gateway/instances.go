package gateway

import (
	"context"
	"sync"
	"time"
)

// instanceID is a consumer instance as callers name it.
type instanceID struct{ group, name string }

// instance is a consumer that serves one request at a time.
type instance struct {
	consumer

	id     instanceID
	turn   chan struct{} // holds a token while someone uses the consumer
	gone   context.Context
	remove context.CancelFunc
	idle   *time.Timer

	supersede context.CancelFunc // tells the newest fetch of a newer one; guarded by instances.mu
}

// instances is the bounded set of those that exist.
type instances struct {
	limit       int
	idleTimeout time.Duration

	mu      sync.Mutex
	all     map[instanceID]*instance
	closed  bool
	running sync.WaitGroup // the instances that have not been closed
}

func newInstances(limit int, idleTimeout time.Duration) *instances {
	return &instances{limit: limit, idleTimeout: idleTimeout, all: map[instanceID]*instance{}}
}

func (is *instances) count() int {
	is.mu.Lock()
	defer is.mu.Unlock()
	return len(is.all)
}

func (is *instances) add(id instanceID, c consumer) error {
	is.mu.Lock()
	defer is.mu.Unlock()
	switch {
	case is.closed:
		return errStopping
	case is.all[id] != nil:
		return refuse(codeInstanceTaken, "group %s already has an instance %s: use it, or delete it first", id.group, id.name)
	case len(is.all) >= is.limit:
		return refuse(codeTooMany, "%d consumer instances exist, which is --gateway-max-instances: delete one", is.limit)
	}
	in := &instance{consumer: c, id: id, turn: make(chan struct{}, 1)}
	in.gone, in.remove = context.WithCancel(context.Background())
	in.idle = time.AfterFunc(is.idleTimeout, func() { is.expire(in) })
	is.all[id] = in
	is.running.Add(1)
	return nil
}

// newFetch returns a context that ends when the instance is next asked for records.
func (is *instances) newFetch(id instanceID) (newest context.Context) {
	is.mu.Lock()
	defer is.mu.Unlock()
	in := is.all[id]
	if in == nil {
		return context.Background()
	}
	if in.supersede != nil {
		in.supersede()
	}
	newest, in.supersede = context.WithCancel(context.Background())
	return newest
}

// use runs fn once the instance is free. Its context ends if the instance is deleted.
func (is *instances) use(ctx context.Context, id instanceID, fn func(context.Context, *consumer) error) error {
	is.mu.Lock()
	in := is.all[id]
	is.mu.Unlock()
	if in == nil {
		return noInstance(id)
	}
	select {
	case in.turn <- struct{}{}:
	case <-in.gone.Done():
		return noInstance(id)
	case <-ctx.Done():
		return refuse(codeIllegalState, "the instance is busy with another request")
	}
	in.idle.Stop()
	defer func() {
		in.idle.Reset(is.idleTimeout)
		<-in.turn
	}()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.gone, cancel)()
	err := fn(ctx, &in.consumer)
	if err != nil && in.gone.Err() != nil {
		return noInstance(id)
	}
	return err
}

// delete interrupts the instance's request, if it has one, and closes it after last.
func (is *instances) delete(id instanceID, last func(*consumer) error) error {
	is.mu.Lock()
	in := is.all[id]
	delete(is.all, id)
	is.mu.Unlock()
	if in == nil {
		return noInstance(id)
	}
	in.remove()
	in.turn <- struct{}{} // never given back
	defer is.finish(in)
	return last(&in.consumer)
}

// expire commits nothing: a caller who has vanished may not have finished with
// the records of its last fetch.
func (is *instances) expire(in *instance) {
	is.mu.Lock()
	expired := false
	if is.all[in.id] == in {
		select {
		case in.turn <- struct{}{}:
			expired = true
			delete(is.all, in.id)
		default: // a request came just in time
		}
	}
	is.mu.Unlock()
	if expired {
		in.remove()
		is.finish(in)
	}
}

func (is *instances) finish(in *instance) {
	defer is.running.Done()
	in.idle.Stop()
	in.leave()
}

func (is *instances) close() {
	is.mu.Lock()
	is.closed = true
	for id := range is.all {
		go func() { _ = is.delete(id, func(*consumer) error { return nil }) }() // fails only if already deleted
	}
	is.mu.Unlock()
	is.running.Wait()
}

func noInstance(id instanceID) error {
	return refuse(codeNoInstance, "group %.128q has no instance %.128q here, or it has expired: create it again", id.group, id.name)
}
