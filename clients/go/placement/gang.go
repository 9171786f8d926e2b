package placement

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	volumecachev1 "moorage.io/clients/go/api/volumecache/v1"
	"moorage.io/clients/go/internal/retry"
)

// GangRefusal is the error for a gang that does not fit as a whole.
type GangRefusal struct {
	// FitCount is how many of its pods fit together.
	FitCount int
	// Unplaced are the others, with what they lack.
	Unplaced []*volumecachev1.UnplacedPod
	// SearchCutShort says that a better assignment may exist.
	SearchCutShort bool
	// Reserved says that all would fit if nothing were reserved for other pods.
	Reserved bool
}

func (r *GangRefusal) Error() string {
	text := fmt.Sprintf("%d of %d pods fit", r.FitCount, r.FitCount+len(r.Unplaced))
	if len(r.Unplaced) > 0 {
		text += ": " + r.Unplaced[0].GetMessage()
	}
	return text
}

// AssumeGang chooses one of the candidate nodes for each pod and reserves them all, or none. It
// returns the nodes in the order of the pods. Nil candidates mean every node.
//
// If they do not all fit, the error is a *GangRefusal, and WaitForGang says when to try again. CPU
// and memory are not counted.
func (b *Binder) AssumeGang(ctx context.Context, pods []*corev1.Pod, candidates []string) ([]string, error) {
	sources, err := gangSources(pods, candidates)
	if err != nil {
		return nil, err
	}
	answer, err := b.placement.ReserveGang(ctx, &volumecachev1.ReserveGangRequest{
		Pods:              sources,
		Nodes:             candidates,
		Rules:             b.options.Rules,
		Ttl:               durationpb.New(b.options.TTL),
		AllowUnknownNodes: true,
		MinRevisions:      b.options.minRevisions(),
	})
	if err != nil {
		return nil, err
	}
	if len(answer.GetUnplaced()) > 0 {
		return nil, &GangRefusal{
			FitCount:       int(answer.GetFitCount()),
			Unplaced:       answer.GetUnplaced(),
			SearchCutShort: answer.GetSearchCutShort(),
			Reserved:       answer.GetReserved(),
		}
	}
	if err := b.keep(pods, answer.GetReservations()); err != nil {
		return nil, err
	}
	nodes := make([]string, len(pods))
	for i, reservation := range answer.GetReservations() {
		nodes[i] = reservation.GetNode()
	}
	return nodes, nil
}

// WaitForGang waits until the whole gang fits on the candidate nodes, through outages and changes
// of leader. It holds nothing, so AssumeGang may still be refused: then wait again.
//
// Its error is that of ctx, or one that waiting does not cure, such as a pod that has a node.
func (b *Binder) WaitForGang(ctx context.Context, pods []*corev1.Pod, candidates []string) error {
	sources, err := gangSources(pods, candidates)
	if err != nil {
		return err
	}
	var backoff retry.Backoff
	for {
		start := time.Now()
		err := b.watchGang(ctx, sources, candidates)
		// A stream also ends when its token expires, and the next one has the new token.
		if code := status.Code(err); ctx.Err() == nil && code != codes.Unavailable && code != codes.Unauthenticated {
			return err
		}
		backoff.ResetIfLasted(start)
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}

// watchGang reads one stream until the gang fits.
func (b *Binder) watchGang(ctx context.Context, pods []*volumecachev1.PodSource, candidates []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, err := b.placement.WatchGang(ctx, &volumecachev1.WatchGangRequest{
		Pods:              pods,
		Nodes:             candidates,
		Rules:             b.options.Rules,
		AllowUnknownNodes: true,
		MinRevisions:      b.options.minRevisions(),
	})
	if err != nil {
		return err
	}
	for {
		answer, err := answers.Recv()
		if err != nil || len(answer.GetUnplaced()) == 0 && answer.GetStale() == nil {
			return err
		}
	}
}

func gangSources(pods []*corev1.Pod, candidates []string) (sources []*volumecachev1.PodSource, err error) {
	if candidates != nil && len(candidates) == 0 {
		return nil, errors.New("the gang has no candidate nodes")
	}
	sources = make([]*volumecachev1.PodSource, len(pods))
	for i, pod := range pods {
		if sources[i], err = Source(pod); err != nil {
			return nil, err
		}
	}
	return sources, nil
}
