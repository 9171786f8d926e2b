package placement

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	mooragev1 "moorage.io/clients/go/api/meta/v1"
	api "moorage.io/clients/go/api/volumecache/v1"
	"moorage.io/clients/go/client"
	. "moorage.io/clients/go/internal/testserver"
)

var (
	background = context.Background()
	options    = Options{Revisions: func() map[string]string { return map[string]string{"Pod": "7-aa"} }}
)

func connect(t *testing.T) (*Server, *grpc.ClientConn) {
	server := Start(t)
	conn, err := client.Dial(client.Config{Addresses: []string{server.Address}})
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return server, conn
}

func podWithClaim(name string) *corev1.Pod {
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)},
		Spec:       corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: claim}}},
	}
}

func newPredicate(t *testing.T, idle time.Duration) (*Server, *Predicate, chan *corev1.Pod) {
	server, conn := connect(t)
	woken := make(chan *corev1.Pod, 100)
	predicate := NewPredicate(conn, PredicateOptions{Options: options, IdleTimeout: idle, Wake: func(pod *corev1.Pod) { woken <- pod }})
	t.Cleanup(predicate.Close)
	return server, predicate, woken
}

func watchFilter(t *testing.T, server *Server) *Call {
	t.Helper()
	var request api.WatchFilterRequest
	call := server.Expect("WatchFilter", &request)
	Equal(t, request.Filter.MinRevisions["Pod"], "7-aa")
	return call
}

// fits has two lists of nodes, with spaces between the names.
func fits(feasible, refused string) *api.WatchFilterResponse {
	refusal := &api.Refusal{Message: "no slot", Reserved: true, Nodes: strings.Fields(refused)}
	fit := &api.PodFit{FeasibleNodes: strings.Fields(feasible), Refusals: []*api.Refusal{refusal}}
	return &api.WatchFilterResponse{Filter: &api.FilterResponse{Fits: []*api.PodFit{fit}}}
}

func TestOneStreamAnswersForEveryNodeAndWakesThePod(t *testing.T) {
	server, predicate, woken := newPredicate(t, 0)
	pod := podWithClaim("db")
	Equal(t, errors.Is(predicate.Fits(pod, "a"), ErrNoVerdict), true)
	stream := watchFilter(t, server)
	stream.Send(fits("a", "b"))
	Must(t, predicate.Wait(background, pod))
	Equal(t, Receive(t, woken), pod)

	Must(t, predicate.Fits(pod.DeepCopy(), "a"))
	var refusal *Refusal
	Equal(t, errors.As(predicate.Fits(pod, "b"), &refusal) && refusal.Reserved, true)
	Equal(t, errors.Is(predicate.Fits(pod, "new"), ErrNoVerdict), true)

	// As many nodes as before, but not the same ones.
	stream.Send(fits("new", "a"))
	Receive(t, woken)
	Must(t, predicate.Fits(pod, "new"))
	Equal(t, predicate.Fits(pod, "a").Error(), "no slot")
	Equal(t, errors.Is(predicate.Fits(pod, "b"), ErrNoVerdict), true)

	predicate.Forget(pod)
	Receive(t, stream.Context().Done())
}

func TestNoVerdictIsServedWhileTheStreamIsDownOrStale(t *testing.T) {
	server, predicate, woken := newPredicate(t, 0)
	pod := podWithClaim("db")
	waited := Go(func() error { return predicate.Wait(background, pod) })
	watchFilter(t, server).Fail(codes.PermissionDenied, "FORBIDDEN")
	Equal(t, client.Reason(Receive(t, waited)), mooragev1.ErrorReason_ERROR_REASON_FORBIDDEN)

	stream := watchFilter(t, server)
	stream.Send(fits("a", ""))
	Receive(t, woken)
	stream.Fail(codes.Unavailable, "NOT_LEADER")
	stream = watchFilter(t, server)
	Equal(t, errors.Is(predicate.Fits(pod, "a"), ErrNoVerdict), true)

	stale := fits("a", "")
	stale.Filter.Stale = &mooragev1.Staleness{Cause: "no route"}
	stream.Send(stale)
	Eventually(t, "it is stale", func() bool { return strings.Contains(fmt.Sprint(predicate.Fits(pod, "a")), "no route") })
	stream.Send(fits("a", ""))
	Receive(t, woken)
	Must(t, predicate.Fits(pod, "a"))
}

func TestAChangedSpecIsAskedAboutAfresh(t *testing.T) {
	server, predicate, woken := newPredicate(t, 0)
	pod, changed := podWithClaim("db"), podWithClaim("other")
	changed.ObjectMeta = pod.ObjectMeta
	predicate.Fits(pod, "a")
	first := watchFilter(t, server)
	first.Send(fits("a", ""))
	Receive(t, woken)
	Equal(t, errors.Is(predicate.Fits(changed, "a"), ErrNoVerdict), true)
	Receive(t, first.Context().Done())
	watchFilter(t, server).Send(fits("", "a"))
	Equal(t, Receive(t, woken), changed)
}

func TestAPodIsWokenWhenItsIdleStreamEnds(t *testing.T) {
	_, predicate, woken := newPredicate(t, time.Millisecond)
	pod := podWithClaim("db")
	predicate.Fits(pod, "a")
	Equal(t, Receive(t, woken), pod)
	predicate.mu.Lock()
	defer predicate.mu.Unlock()
	Equal(t, len(predicate.pods), 0)
}

func TestAPodWithoutStorageNeedsNoServer(t *testing.T) {
	token := corev1.Volume{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{token}}}
	Must(t, NewPredicate(nil, PredicateOptions{}).Fits(pod, "a"))
	binder := NewBinder(nil, BinderOptions{})
	allBound, err := binder.AssumePodVolumes(background, pod, "a")
	Equal(t, allBound, true)
	Must(t, errors.Join(err, binder.BindPodVolumes(background, pod, "a"), binder.RevertAssumedPodVolumes(background, pod)))
}

func TestVictimsAreCountedOrTheNodeIsRefused(t *testing.T) {
	server, predicate, _ := newPredicate(t, 0)
	var count int
	ask := func(answer *api.FilterResponse) error {
		result := Go(func() (err error) {
			count, err = predicate.Victims(background, podWithClaim("db"), "a", []string{"x", "y", "z"})
			return err
		})
		var request api.FilterRequest
		server.Expect("Filter", &request).Reply(answer)
		Equal(t, fmt.Sprint(request.Nodes, request.Victims[0].Pods), "[a] [x y z]")
		return Receive(t, result)
	}
	answer := fits("a", "").Filter
	answer.Fits[0].Evictions = []*api.Eviction{{Node: "a", VictimCount: 2}}
	Must(t, ask(answer))
	Equal(t, count, 2)
	Equal(t, errors.As(ask(fits("", "a").Filter), new(*Refusal)), true)
}
