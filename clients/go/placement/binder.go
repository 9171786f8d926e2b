package placement

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	metav1 "moorage.io/clients/go/api/meta/v1"
	volumecachev1 "moorage.io/clients/go/api/volumecache/v1"
	"moorage.io/clients/go/client"
)

// BinderOptions configure a Binder.
type BinderOptions struct {
	Options
	// BindTimeout is how long Kubernetes may take to bind a pod's claims: 10 minutes if zero.
	BindTimeout time.Duration
	// TTL is how long a reservation outlives this process: 1 minute if zero.
	TTL time.Duration
	// RenewTimeout is how long a reservation is renewed, in case the caller loses track of its pod:
	// 15 minutes if zero.
	RenewTimeout time.Duration
}

// Binder has the calls of kube-scheduler's volume binder, and one for gangs. Each waits for Moorage,
// so none should be made under a lock. It is safe for concurrent use.
//
// What it assumes stays reserved until the pod has a node, is deleted or is reverted.
type Binder struct {
	placement volumecachev1.PlacementServiceClient
	options   BinderOptions
	ctx       context.Context
	cancel    context.CancelFunc

	mu    sync.Mutex
	holds map[string]*hold
}

// hold is a reservation that is being renewed.
type hold struct {
	token, node string
	stop        context.CancelFunc
	reverted    atomic.Bool
}

// NewBinder returns a binder that holds nothing yet.
func NewBinder(conn grpc.ClientConnInterface, options BinderOptions) *Binder {
	if options.BindTimeout <= 0 {
		options.BindTimeout = 10 * time.Minute
	}
	if options.TTL <= 0 {
		options.TTL = time.Minute
	}
	if options.RenewTimeout <= 0 {
		options.RenewTimeout = 15 * time.Minute
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &Binder{
		placement: volumecachev1.NewPlacementServiceClient(conn),
		options:   options,
		ctx:       ctx,
		cancel:    cancel,
		holds:     map[string]*hold{},
	}
}

// Close stops renewing. The reservations last until their TTL ends.
func (b *Binder) Close() { b.cancel() }

// GetPodVolumeClaims returns the pod's claims as they stand. The other calls do not need them.
func (b *Binder) GetPodVolumeClaims(ctx context.Context, pod *corev1.Pod) ([]*volumecachev1.PodClaim, error) {
	if !hasStorage(pod) {
		return nil, nil
	}
	source, err := Source(pod)
	if err != nil {
		return nil, err
	}
	answer, err := b.placement.GetPodClaims(ctx, &volumecachev1.GetPodClaimsRequest{Pod: source, MinRevisions: b.options.minRevisions()})
	if stale := answer.GetStale(); stale != nil {
		return nil, fmt.Errorf("placement is stale: %s", stale.GetCause())
	}
	return answer.GetClaims(), err
}

// FindPodVolumes answers as Predicate.Fits does, but asks Moorage now. It holds nothing.
func (b *Binder) FindPodVolumes(ctx context.Context, pod *corev1.Pod, node string) error {
	if !hasStorage(pod) {
		return nil
	}
	_, err := filterOn(ctx, b.placement, b.options.Options, pod, node, nil)
	return err
}

// AssumePodVolumes checks the pod's volumes on the node and reserves them, in one step. If all its
// claims are bound, BindPodVolumes has nothing to do.
//
// If they do not fit, client.Reason of the error is DOES_NOT_FIT. A pod that is assumed on another
// node must be reverted first.
func (b *Binder) AssumePodVolumes(ctx context.Context, pod *corev1.Pod, node string) (allBound bool, err error) {
	if !hasStorage(pod) {
		return true, nil
	}
	source, err := Source(pod)
	if err != nil {
		return false, err
	}
	answer, err := b.placement.Reserve(ctx, &volumecachev1.ReserveRequest{
		Placements:   []*volumecachev1.Placement{{Pod: source, Node: node}},
		Rules:        b.options.Rules,
		Ttl:          durationpb.New(b.options.TTL),
		MinRevisions: b.options.minRevisions(),
	})
	if err == nil {
		err = b.keep([]*corev1.Pod{pod}, answer.GetReservations())
	}
	return err == nil && answer.GetReservations()[0].GetAllBound(), err
}

// BindPodVolumes binds the pod's claims on the node, and waits until Kubernetes has done so. Then
// create the pod's Binding, or revert it. Nothing is written for a pod that has been deleted.
//
// If the reservation was lost, as with a leader that crashed, the node is checked afresh. If ctx
// ends, the bind goes on, and a second call joins it.
func (b *Binder) BindPodVolumes(ctx context.Context, pod *corev1.Pod, node string) error {
	if !hasStorage(pod) {
		return nil
	}
	source, err := Source(pod)
	if err != nil {
		return err
	}
	bind := func(token string) error {
		_, err := b.placement.Bind(ctx, &volumecachev1.BindRequest{
			Pod:          source,
			Node:         node,
			Token:        token,
			Rules:        b.options.Rules,
			Timeout:      durationpb.New(b.options.BindTimeout),
			MinRevisions: b.options.minRevisions(),
			RequirePod:   true,
		})
		return err
	}
	b.mu.Lock()
	held := b.holds[podKey(pod)]
	b.mu.Unlock()
	if held == nil || held.node != node {
		return bind("")
	}
	if err := bind(held.token); !reservationEnded(err) || held.reverted.Load() {
		return err
	}
	return bind("")
}

// RevertAssumedPodVolumes ends the pods' reservations, and any bind under way. What was written to
// Kubernetes stays. If the call fails, a reservation that is not binding ends with its TTL.
func (b *Binder) RevertAssumedPodVolumes(ctx context.Context, pods ...*corev1.Pod) error {
	var keys []string
	b.mu.Lock()
	for _, pod := range pods {
		held := b.holds[podKey(pod)]
		if held != nil {
			held.reverted.Store(true)
			held.stop()
			delete(b.holds, podKey(pod))
		}
		// By pod and not by token: the answer that had the token may have been lost.
		if held != nil || hasStorage(pod) {
			keys = append(keys, podKey(pod))
		}
	}
	b.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}
	_, err := b.placement.Release(ctx, &volumecachev1.ReleaseRequest{Pods: keys})
	return err
}

// keep starts renewing each pod's reservation.
func (b *Binder) keep(pods []*corev1.Pod, reservations []*volumecachev1.Reservation) error {
	if len(reservations) != len(pods) {
		return fmt.Errorf("the answer has %d reservations for %d pods", len(reservations), len(pods))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, reservation := range reservations {
		key := podKey(pods[i])
		if before := b.holds[key]; before != nil {
			before.stop()
		}
		ctx, stop := context.WithTimeout(b.ctx, b.options.RenewTimeout)
		b.holds[key] = &hold{token: reservation.GetToken(), node: reservation.GetNode(), stop: stop}
		go b.renew(ctx, key, b.holds[key])
	}
	return nil
}

// renew runs until the server says that the reservation has ended, as it does once the pod has a
// node. Most pods have one before the first renewal.
func (b *Binder) renew(ctx context.Context, key string, held *hold) {
	defer func() {
		held.stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.holds[key] == held {
			delete(b.holds, key)
		}
	}()
	ticker := time.NewTicker(max(b.options.TTL/3, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_, err := b.placement.Renew(ctx, &volumecachev1.RenewRequest{Tokens: []string{held.token}, Ttl: durationpb.New(b.options.TTL)})
		if reservationEnded(err) || ctx.Err() != nil {
			return
		}
		if err != nil {
			klog.ErrorS(err, "Could not renew a reservation", "pod", key, "node", held.node)
		}
	}
}

func reservationEnded(err error) bool {
	return client.Reason(err) == metav1.ErrorReason_ERROR_REASON_RESERVATION_NOT_FOUND
}
