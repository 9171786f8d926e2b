package informers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	gatewayv1 "moorage.io/clients/go/api/gateway/v1"
	mooragev1 "moorage.io/clients/go/api/meta/v1"
	"moorage.io/clients/go/internal/retry"
)

var (
	errNoSnapshot  = errors.New("the gateway has sent no snapshot yet")
	errNoRevisions = errors.New("the gateway sends no revisions: it must be newer than 0.1.0")
)

var eventTypes = map[mooragev1.EventType]watch.EventType{
	mooragev1.EventType_EVENT_TYPE_ADDED:    watch.Added,
	mooragev1.EventType_EVENT_TYPE_MODIFIED: watch.Modified,
	mooragev1.EventType_EVENT_TYPE_DELETED:  watch.Deleted,
}

// listWatch feeds one reflector from ResourceService.Watch.
//
// List reads a stream's snapshot, and Watch goes on with the same stream, so nothing falls between
// them. Watch resumes a broken stream by itself. Only where the gateway cannot do that does the
// reflector list again, and then it asks for a snapshot that is no older than what it had.
//
// The reflector's own resourceVersions are not used: a deleted object carries an old one.
type listWatch struct {
	ctx       context.Context
	resources gatewayv1.ResourceServiceClient
	kind      Kind

	mu sync.Mutex
	// listed is the stream that List has left for Watch.
	listed *stream
	// revision is what the reflector has, once it has taken the events that are on their way.
	revision string
	fault    error
}

// stream is a Watch call that has reached SYNCED.
type stream struct {
	gatewayv1.ResourceService_WatchClient
	close context.CancelFunc
	// pending is read and not yet passed on: at first the snapshot, or what a resumed stream missed.
	pending []watch.Event
}

func newListWatch(ctx context.Context, resources gatewayv1.ResourceServiceClient, kind Kind) *listWatch {
	return &listWatch{ctx: ctx, resources: resources, kind: kind, fault: errNoSnapshot}
}

// IsWatchListSemanticsUnSupported keeps newer reflectors from waiting for a bookmark.
func (*listWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (lw *listWatch) List(metav1.ListOptions) (runtime.Object, error) {
	if unused := lw.swapListed(nil); unused != nil {
		unused.close()
	}
	var backoff retry.Backoff
	for {
		least := lw.minRevision()
		opened, err := lw.open(lw.ctx, &gatewayv1.WatchRequest{MinRevision: least})
		if err == nil {
			list := &internalversion.List{Items: make([]runtime.Object, len(opened.pending))}
			list.ResourceVersion = strconv.FormatUint(version(lw.minRevision()), 10)
			for i, event := range opened.pending {
				list.Items[i] = event.Object
			}
			opened.pending = nil
			lw.swapListed(opened)
			return list, nil
		}
		lw.report(err)
		switch code := status.Code(err); {
		case code == codes.OutOfRange && least != "":
			klog.InfoS("The cluster has gone back, as after an etcd restore, and the informer follows it", "kind", lw.kind.Name, "revision", least)
			lw.mu.Lock()
			lw.revision = ""
			lw.mu.Unlock()
		// Lasting faults go to the informer's error handler, and wait out its longer backoff.
		case code != codes.Unavailable || !backoff.Wait(lw.ctx):
			return nil, err
		}
	}
}

func (lw *listWatch) Watch(options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil {
		return nil, errors.New("streaming lists are not supported")
	}
	listed := lw.swapListed(nil)
	if listed == nil {
		return nil, apierrors.NewResourceExpired("a watch must follow a list")
	}
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	ctx, cancel := context.WithCancel(lw.ctx)
	go func() {
		select {
		case <-watcher.StopChan():
		case <-ctx.Done():
		}
		cancel()
		listed.close()
	}()
	go func() {
		defer close(events)
		lw.follow(ctx, listed, func(event watch.Event) {
			select {
			case events <- event:
			case <-ctx.Done():
			}
		})
	}()
	return watcher, nil
}

// follow sends the changes of current and of the streams that resume it, until ctx ends or a new
// snapshot is needed.
func (lw *listWatch) follow(ctx context.Context, current *stream, send func(watch.Event)) {
	var backoff retry.Backoff
	for {
		start := time.Now()
		err := lw.forward(current, send)
		current.close()
		backoff.ResetIfLasted(start)
		for err != nil {
			if ctx.Err() != nil {
				lw.report(context.Canceled)
				return
			}
			lw.report(err)
			if status.Code(err) == codes.OutOfRange {
				send(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired(err.Error()).ErrStatus})
				return
			}
			if backoff.Wait(ctx) {
				current, err = lw.open(ctx, &gatewayv1.WatchRequest{ResumeFrom: lw.minRevision()})
			}
		}
	}
}

// open reads a new stream up to SYNCED. Until then, nothing of it counts.
func (lw *listWatch) open(ctx context.Context, request *gatewayv1.WatchRequest) (_ *stream, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	request.Kind, request.Namespace = lw.kind.Name, lw.kind.Namespace
	request.LabelSelector, request.FieldSelector = lw.kind.LabelSelector, lw.kind.FieldSelector
	opened := &stream{close: cancel}
	if opened.ResourceService_WatchClient, err = lw.resources.Watch(ctx, request); err != nil {
		return nil, err
	}
	synced := func(message *gatewayv1.WatchResponse) bool {
		return message.GetType() == mooragev1.EventType_EVENT_TYPE_SYNCED
	}
	opened.pending, err = lw.readUntil(opened, synced)
	return opened, err
}

// forward sends a stream's changes until it fails. Those without a revision wait for the next that
// has one, so the reflector is never left in a state that no stream can resume from.
func (lw *listWatch) forward(current *stream, send func(watch.Event)) (err error) {
	hasRevision := func(message *gatewayv1.WatchResponse) bool { return message.GetRevision() != "" }
	for err == nil {
		for _, event := range current.pending {
			send(event)
		}
		current.pending, err = lw.readUntil(current, hasRevision)
	}
	return err
}

// readUntil returns the events up to and with the last message, and moves on to its revision. So no
// handler sees an object that is newer than the revision.
func (lw *listWatch) readUntil(current *stream, last func(*gatewayv1.WatchResponse) bool) ([]watch.Event, error) {
	var events []watch.Event
	for {
		message, err := current.Recv()
		if err != nil {
			return nil, err
		}
		if eventType, ok := eventTypes[message.GetType()]; ok {
			object, err := lw.kind.decode(message.GetResource())
			if err != nil {
				return nil, err
			}
			events = append(events, watch.Event{Type: eventType, Object: object})
		}
		if !last(message) {
			continue
		}
		if message.GetRevision() == "" {
			return nil, errNoRevisions
		}
		lw.mu.Lock()
		lw.revision = message.GetRevision()
		lw.mu.Unlock()
		if stale := message.GetStale(); stale != nil {
			err = fmt.Errorf("the gateway is stale: %s", stale.GetCause())
		}
		lw.report(err)
		return events, nil
	}
}

// report sets the informer's health, and logs it if it has changed.
func (lw *listWatch) report(fault error) {
	lw.mu.Lock()
	before := lw.fault
	lw.fault = fault
	lw.mu.Unlock()
	switch {
	case fault == nil && before == nil:
	case fmt.Sprint(fault) == fmt.Sprint(before) || fault == context.Canceled || lw.ctx.Err() != nil:
	case fault != nil:
		klog.ErrorS(fault, "The informer may be out of date", "kind", lw.kind.Name)
	case before != errNoSnapshot:
		klog.InfoS("The informer is up to date", "kind", lw.kind.Name)
	}
}

func (lw *listWatch) health() error {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	return lw.fault
}

func (lw *listWatch) minRevision() string {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	return lw.revision
}

func (lw *listWatch) swapListed(next *stream) *stream {
	lw.mu.Lock()
	defer lw.mu.Unlock()
	before := lw.listed
	lw.listed = next
	return before
}

// version is the resourceVersion that a revision begins with, or 0.
func version(revision string) uint64 {
	text, _, _ := strings.Cut(revision, "-")
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}
