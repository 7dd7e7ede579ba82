package schemas

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// maxWriters bounds the schemas that one codec remembers.
const maxWriters = 128

// writers fetches and remembers other producers' schemas. A registered schema
// never changes, so neither does its entry. An unknown id is not remembered: it
// may be registered later, and a replay should then work.
type writers struct {
	registry *Registry
	ours     *Schema
	hasGUIDs bool

	fetches singleflight.Group
	adding  sync.Mutex
	known   atomic.Pointer[map[schemaRef]*writer] // replaced whole, so that readers take no lock
}

func newWriters(r *Registry, ours *Schema, hasGUIDs bool) *writers {
	ws := &writers{registry: r, ours: ours, hasGUIDs: hasGUIDs}
	ws.known.Store(&map[schemaRef]*writer{})
	return ws
}

func (ws *writers) get(ctx context.Context, ref schemaRef) (*writer, error) {
	if w, ok := (*ws.known.Load())[ref]; ok {
		return w, nil
	}
	if ref.byGUID && !ws.hasGUIDs {
		// Asking would bring a plain 404, which reads as an outage.
		return nil, undecodable("%s is named by GUID, and this registry has no GUIDs", ref)
	}
	// Callers share the fetch, so none of them may cancel it. The registry's
	// timeout ends it.
	fetched := ws.fetches.DoChan(ref.path(), func() (any, error) {
		return ws.fetch(context.WithoutCancel(ctx), ref)
	})
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("fetch %s: %w", ref, ctx.Err())
	case result := <-fetched:
		w, _ := result.Val.(*writer)
		return w, result.Err
	}
}

func (ws *writers) fetch(ctx context.Context, ref schemaRef) (*writer, error) {
	if w, ok := (*ws.known.Load())[ref]; ok {
		return w, nil // another fetch ended since the caller looked
	}
	theirs, err := ws.registry.fetch(ctx, ref)
	if err != nil {
		return nil, err
	}
	w, err := ws.resolve(theirs)
	if err != nil {
		w = &writer{unusable: err}
	}

	ws.adding.Lock()
	defer ws.adding.Unlock()
	known := maps.Clone(*ws.known.Load())
	for evicted := range known {
		if len(known) < maxWriters {
			break
		}
		delete(known, evicted)
	}
	known[ref] = w
	ws.known.Store(&known)
	return w, nil
}

func (ws *writers) resolve(theirs registered) (*writer, error) {
	if theirs.unusable != nil {
		return nil, theirs.unusable
	}
	schema, err := Parse(theirs.Schema)
	if err != nil {
		return nil, err
	}
	w, err := newWriter(ws.ours, schema)
	if err != nil {
		return nil, fmt.Errorf("it does not resolve to ours: %w", err)
	}
	return w, nil
}
