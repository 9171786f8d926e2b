// Package informers runs client-go's own shared informers on Moorage's ResourceService.
//
// An informer never goes back in time, whichever replica of the gateway it reaches, unless the
// cluster itself has, as after an etcd restore.
package informers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	gatewayv1 "moorage.io/clients/go/api/gateway/v1"
)

// Factory has one informer for each Kind that it was asked for. It is safe for concurrent use.
type Factory struct {
	resources gatewayv1.ResourceServiceClient
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mu      sync.Mutex
	entries []*entry
	started bool
}

type entry struct {
	source   *listWatch
	informer cache.SharedIndexInformer
	handlers []cache.ResourceEventHandlerRegistration
}

// Handlers are told of the changes to one kind. Any of the functions may be nil.
type Handlers struct {
	Kind Kind
	// Filter hides objects. One that starts or stops passing it is added or deleted.
	Filter func(object any) bool
	Add    func(object any)
	Update func(old, current any)
	// Delete and Filter may get a cache.DeletedFinalStateUnknown, as with any informer.
	Delete func(object any)
}

// NewFactory returns a factory without informers. It calls nothing until one of them runs.
func NewFactory(conn grpc.ClientConnInterface) *Factory {
	ctx, cancel := context.WithCancel(context.Background())
	return &Factory{resources: gatewayv1.NewResourceServiceClient(conn), ctx: ctx, cancel: cancel}
}

// Informer returns the kind's informer, which has the namespace index that listers need.
// Start runs it, or the caller may. One that is first asked for after Start runs at once.
func (f *Factory) Informer(kind Kind) cache.SharedIndexInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.entryFor(kind).informer
}

// AddEventHandler adds handlers, before Start or after it. They get the existing objects first.
func (f *Factory) AddEventHandler(handlers Handlers) error {
	var handler cache.ResourceEventHandler = cache.ResourceEventHandlerFuncs{
		AddFunc: handlers.Add, UpdateFunc: handlers.Update, DeleteFunc: handlers.Delete,
	}
	if handlers.Filter != nil {
		handler = cache.FilteringResourceEventHandler{FilterFunc: handlers.Filter, Handler: handler}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	entry := f.entryFor(handlers.Kind)
	registration, err := entry.informer.AddEventHandler(handler)
	if err != nil {
		return fmt.Errorf("adding handlers for %s: %w", handlers.Kind.Name, err)
	}
	entry.handlers = append(entry.handlers, registration)
	return nil
}

// Start runs the informers, and returns at once.
func (f *Factory) Start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.started {
		f.started = true
		for _, entry := range f.entries {
			f.run(entry)
		}
	}
}

// Stop ends every stream for good, and waits for the informers that Start ran and their handlers.
// So a handler must not call it.
func (f *Factory) Stop() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.running.Wait()
}

// WaitForSync returns once every informer has its objects, and the handlers from AddEventHandler
// have seen them. If ctx ends or the factory stops first, the error names each kind that is behind,
// with the cause.
func (f *Factory) WaitForSync(ctx context.Context) error {
	var behind []error
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		behind = nil
		for _, entry := range f.snapshot() {
			if !entry.synced() {
				cause := entry.source.health()
				if cause == nil {
					cause = errors.New("its objects are still being handled")
				}
				behind = append(behind, fmt.Errorf("%s has not synced: %w", entry.source.kind.Name, cause))
			}
		}
		return behind == nil, f.ctx.Err()
	})
	if err != nil {
		return errors.Join(append(behind, err)...)
	}
	return nil
}

// Health is nil while every informer follows the cluster. Otherwise it names those that may be out
// of date, because their stream is down or the gateway has lost the API server.
func (f *Factory) Health() error {
	var faults []error
	for _, entry := range f.snapshot() {
		if err := entry.source.health(); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", entry.source.kind.Name, err))
		}
	}
	return errors.Join(faults...)
}

// Revisions has, by kind, a revision that is no older than anything that a lister or a handler has
// seen. As min_revisions, it keeps placement from answering out of an older state.
func (f *Factory) Revisions() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	revisions := make(map[string]string, len(f.entries))
	for _, entry := range f.entries {
		name := entry.source.kind.Name
		if revision := entry.source.minRevision(); version(revision) > version(revisions[name]) {
			revisions[name] = revision
		}
	}
	return revisions
}

func (f *Factory) entryFor(kind Kind) *entry {
	for _, entry := range f.entries {
		if entry.source.kind == kind {
			return entry
		}
	}
	source := newListWatch(f.ctx, f.resources, kind)
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	added := &entry{source: source, informer: cache.NewSharedIndexInformer(source, kind.newObject(), 0, indexers)}
	f.entries = append(f.entries, added)
	if f.started {
		f.run(added)
	}
	return added
}

func (f *Factory) run(entry *entry) {
	if f.ctx.Err() != nil {
		return
	}
	f.running.Add(1)
	go func() {
		defer f.running.Done()
		entry.informer.Run(f.ctx.Done())
	}()
}

// snapshot copies the entries, so that informers are asked outside the factory's lock.
func (f *Factory) snapshot() []entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	entries := make([]entry, len(f.entries))
	for i, entry := range f.entries {
		entries[i] = *entry
	}
	return entries
}

func (e entry) synced() bool {
	behind := func(handler cache.ResourceEventHandlerRegistration) bool { return !handler.HasSynced() }
	return e.informer.HasSynced() && !slices.ContainsFunc(e.handlers, behind)
}

// Typed is an informer with its lister. It satisfies client-go's interface for the kind, such as
// PodInformer in k8s.io/client-go/informers/core/v1.
type Typed[Lister any] struct {
	informer cache.SharedIndexInformer
	lister   Lister
}

// WithLister pairs an informer with client-go's lister for its kind:
//
//	pods := informers.WithLister(factory.Informer(informers.KindOf(&corev1.Pod{})), listersv1.NewPodLister)
func WithLister[Lister any](informer cache.SharedIndexInformer, newLister func(cache.Indexer) Lister) Typed[Lister] {
	return Typed[Lister]{informer, newLister(informer.GetIndexer())}
}

// Informer returns the informer.
func (t Typed[Lister]) Informer() cache.SharedIndexInformer { return t.informer }

// Lister returns the lister.
func (t Typed[Lister]) Lister() Lister { return t.lister }
