package placement

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	volumecachev1 "moorage.io/clients/go/api/volumecache/v1"
	"moorage.io/clients/go/internal/retry"
)

var (
	errNotAnswered = noVerdict(errors.New("placement has not answered yet"))
	errForgotten   = noVerdict(errors.New("the pod is no longer followed"))
)

// PredicateOptions configure a Predicate.
type PredicateOptions struct {
	Options
	// Wake is called when Fits may answer otherwise for a pod than it has, so after any refusal or
	// ErrNoVerdict that no longer holds. Each call has a goroutine of its own.
	Wake func(pod *corev1.Pod)
	// IdleTimeout ends the stream of a pod that nobody asks about: 5 minutes if zero. The pod is
	// woken, so a scheduler that still cares asks again.
	IdleTimeout time.Duration
}

// Predicate keeps a verdict for each pod that it was asked about, from one WatchFilter stream.
// It is safe for concurrent use. Pods must not be changed once they have been passed to it.
//
// A verdict trails the server by the time that a message takes. Reserving checks again.
type Predicate struct {
	placement volumecachev1.PlacementServiceClient
	options   PredicateOptions
	ctx       context.Context
	cancel    context.CancelFunc

	mu    sync.Mutex
	pods  map[string]*followed
	nodes nodeIndex
}

// followed is one pod's stream. Its fields are under the Predicate's lock.
type followed struct {
	pod    *corev1.Pod
	cancel context.CancelFunc
	idle   *time.Timer
	asked  time.Time
	// answered is closed at the first verdict or failure.
	answered chan struct{}
	// Either verdict or err is set.
	verdict *verdict
	err     error
}

// NewPredicate returns a predicate that follows no pod yet.
func NewPredicate(conn grpc.ClientConnInterface, options PredicateOptions) *Predicate {
	if options.IdleTimeout <= 0 {
		options.IdleTimeout = 5 * time.Minute
	}
	if options.Wake == nil {
		options.Wake = func(*corev1.Pod) {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &Predicate{
		placement: volumecachev1.NewPlacementServiceClient(conn),
		options:   options,
		ctx:       ctx,
		cancel:    cancel,
		pods:      map[string]*followed{},
	}
}

// Fits is nil if the node can take the pod's volumes, and a *Refusal if it cannot. Before the first
// answer, and while the stream is down or the service is stale, the error is ErrNoVerdict.
//
// It never waits for the network, so it may be called under a lock. It starts following the pod.
func (p *Predicate) Fits(pod *corev1.Pod, node string) error {
	if !hasStorage(pod) {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.follow(pod)
	if entry.err != nil {
		return entry.err
	}
	return entry.verdict.on(node)
}

// Wait starts following the pod, and waits for its first verdict or for the first failure to get
// one. After that, it returns at once. Its error is ErrNoVerdict.
func (p *Predicate) Wait(ctx context.Context, pod *corev1.Pod) error {
	if !hasStorage(pod) {
		return nil
	}
	p.mu.Lock()
	entry := p.follow(pod)
	p.mu.Unlock()
	select {
	case <-entry.answered:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return entry.err
}

// Forget ends a pod's stream. Call it when the pod has a node or is deleted.
func (p *Predicate) Forget(pod *corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry := p.pods[podKey(pod)]; entry != nil {
		p.drop(entry)
	}
}

// Close ends every stream for good.
func (p *Predicate) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel()
	for _, entry := range p.pods {
		p.drop(entry)
	}
}

// Victims says how many of the victims must go, in their order, before the pod's volumes fit on the
// node. Each is a UID or NAMESPACE/NAME. If all are not enough, the error is a *Refusal.
//
// It is not cached: each call waits for Moorage.
func (p *Predicate) Victims(ctx context.Context, pod *corev1.Pod, node string, victims []string) (int, error) {
	if !hasStorage(pod) {
		return 0, nil
	}
	fit, err := filterOn(ctx, p.placement, p.options.Options, pod, node, victims)
	if err != nil {
		return 0, err
	}
	for _, eviction := range fit.GetEvictions() {
		if eviction.GetNode() == node {
			return int(eviction.GetVictimCount()), nil
		}
	}
	return 0, nil
}

// filterOn calls Filter for one node, and fails unless the pod fits there.
func filterOn(ctx context.Context, placement volumecachev1.PlacementServiceClient, options Options, pod *corev1.Pod, node string, victims []string) (*volumecachev1.PodFit, error) {
	source, err := Source(pod)
	if err != nil {
		return nil, noVerdict(err)
	}
	request := options.filterRequest(source, node)
	if len(victims) > 0 {
		request.Victims = []*volumecachev1.Victims{{Node: node, Pods: victims}}
	}
	answer, err := placement.Filter(ctx, request)
	if err != nil {
		return nil, noVerdict(err)
	}
	fit, err := onlyFit(answer)
	if err != nil {
		return nil, noVerdict(err)
	}
	return fit, newVerdict(fit, nil).on(node)
}

// follow returns the pod's entry, with a new stream if it had none or its spec has changed.
func (p *Predicate) follow(pod *corev1.Pod) *followed {
	entry := p.pods[podKey(pod)]
	if entry != nil && entry.pod != pod && !reflect.DeepEqual(&entry.pod.Spec, &pod.Spec) {
		p.drop(entry)
		entry = nil
	}
	if entry == nil {
		entry = &followed{answered: make(chan struct{}), err: errNotAnswered}
		if p.ctx.Err() != nil {
			entry.set(nil, errForgotten)
			return entry
		}
		var ctx context.Context
		ctx, entry.cancel = context.WithCancel(p.ctx)
		entry.idle = time.AfterFunc(p.options.IdleTimeout, func() { p.expire(entry) })
		p.pods[podKey(pod)] = entry
		go p.watch(ctx, entry, pod)
	}
	entry.pod, entry.asked = pod, time.Now()
	return entry
}

func (p *Predicate) drop(entry *followed) {
	delete(p.pods, podKey(entry.pod))
	entry.cancel()
	entry.idle.Stop()
	entry.set(nil, errForgotten)
}

func (p *Predicate) expire(entry *followed) {
	p.mu.Lock()
	pod, left := entry.pod, p.options.IdleTimeout-time.Since(entry.asked)
	current := p.pods[podKey(pod)] == entry
	if current && left > 0 {
		entry.idle.Reset(left)
	} else if current {
		p.drop(entry)
		go p.options.Wake(pod)
	}
	p.mu.Unlock()
}

// watch keeps the entry right until it is dropped.
func (p *Predicate) watch(ctx context.Context, entry *followed, pod *corev1.Pod) {
	var backoff retry.Backoff
	for {
		start := time.Now()
		p.update(ctx, entry, nil, p.stream(ctx, entry, pod))
		backoff.ResetIfLasted(start)
		if !backoff.Wait(ctx) {
			return
		}
	}
}

// stream takes the answers of one WatchFilter call, and returns why it ended.
func (p *Predicate) stream(ctx context.Context, entry *followed, pod *corev1.Pod) error {
	source, err := Source(pod)
	if err != nil {
		return err
	}
	answers, err := p.placement.WatchFilter(ctx, &volumecachev1.WatchFilterRequest{Filter: p.options.filterRequest(source)})
	if err != nil {
		return err
	}
	for {
		answer, err := answers.Recv()
		if err != nil {
			return err
		}
		fit, err := onlyFit(answer.GetFilter())
		p.update(ctx, entry, fit, err)
	}
}

// update stores a fit and then wakes the pod, or stores why there is none.
func (p *Predicate) update(ctx context.Context, entry *followed, fit *volumecachev1.PodFit, err error) {
	var next *verdict
	if err != nil {
		err = noVerdict(err)
	} else {
		p.mu.Lock()
		known := p.nodes
		p.mu.Unlock()
		next = newVerdict(fit, known)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	entry.set(next, err)
	if next != nil {
		p.nodes = next.nodes
		go p.options.Wake(entry.pod)
	}
}

func (f *followed) set(verdict *verdict, err error) {
	if f.err == errNotAnswered {
		close(f.answered)
	}
	f.verdict, f.err = verdict, err
}
