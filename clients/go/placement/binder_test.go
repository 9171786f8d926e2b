package placement

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	metav1 "moorage.io/clients/go/api/meta/v1"
	api "moorage.io/clients/go/api/volumecache/v1"
	. "moorage.io/clients/go/internal/testserver"
)

// assumed has reserved a pod on node a, with the token t.
func assumed(t *testing.T, ttl time.Duration) (*Server, *Binder, *corev1.Pod) {
	server, conn := connect(t)
	binder, pod := NewBinder(conn, BinderOptions{Options: options, TTL: ttl}), podWithClaim("db")
	t.Cleanup(binder.Close)
	result := Go(func() error { _, err := binder.AssumePodVolumes(background, pod, "a"); return err })
	var request api.ReserveRequest
	server.Expect("Reserve", &request).Reply(&api.ReserveResponse{Reservations: []*api.Reservation{{Token: "t", Node: "a"}}})
	Equal(t, request.MinRevisions["Pod"], "7-aa")
	Must(t, Receive(t, result))
	return server, binder, pod
}

func expectBind(t *testing.T, server *Server, token string) *Call {
	t.Helper()
	var request api.BindRequest
	call := server.Expect("Bind", &request)
	Equal(t, request.Token, token)
	Equal(t, request.RequirePod, true)
	return call
}

func TestABindGoesOnWithoutATokenThatTheNewLeaderLacks(t *testing.T) {
	server, binder, pod := assumed(t, time.Hour)
	result := Go(func() error { return binder.BindPodVolumes(background, pod, "a") })
	expectBind(t, server, "t").Fail(codes.Unavailable, "SERVICE_DOWN")
	expectBind(t, server, "t").Fail(codes.NotFound, "RESERVATION_NOT_FOUND")
	expectBind(t, server, "").Reply(&api.BindResponse{})
	Must(t, Receive(t, result))
}

func TestARevertedPodIsNotReservedAgainByItsBind(t *testing.T) {
	server, binder, pod := assumed(t, time.Hour)
	bound := Go(func() error { return binder.BindPodVolumes(background, pod, "a") })
	bind := expectBind(t, server, "t")
	reverted := Go(func() error { return binder.RevertAssumedPodVolumes(background, pod) })
	var request api.ReleaseRequest
	server.Expect("Release", &request).Reply(&api.ReleaseResponse{})
	Equal(t, fmt.Sprint(request.Pods), "[uid-db]")
	Must(t, Receive(t, reverted))
	bind.Fail(codes.NotFound, "RESERVATION_NOT_FOUND")
	Equal(t, reservationEnded(Receive(t, bound)), true)
}

func TestAReservationIsRenewedUntilItHasEnded(t *testing.T) {
	server, binder, _ := assumed(t, 30*time.Millisecond)
	var request api.RenewRequest
	server.Expect("Renew", &request).Reply(&api.RenewResponse{})
	Equal(t, fmt.Sprint(request.Tokens), "[t]")
	server.Expect("Renew", &request).Fail(codes.Unauthenticated, "UNAUTHENTICATED")
	server.Expect("Renew", &request).Fail(codes.NotFound, "RESERVATION_NOT_FOUND")
	Eventually(t, "the hold is gone", func() bool {
		binder.mu.Lock()
		defer binder.mu.Unlock()
		return len(binder.holds) == 0
	})
}

func TestAGangGetsItsNodesOrIsToldWhatIsShort(t *testing.T) {
	server, conn := connect(t)
	binder, pods := NewBinder(conn, BinderOptions{}), []*corev1.Pod{podWithClaim("x"), podWithClaim("y")}
	defer binder.Close()
	var nodes []string
	ask := func(answer *api.ReserveGangResponse) error {
		result := Go(func() (err error) { nodes, err = binder.AssumeGang(background, pods, nil); return err })
		server.Expect("ReserveGang", &api.ReserveGangRequest{}).Reply(answer)
		return Receive(t, result)
	}
	err := ask(&api.ReserveGangResponse{FitCount: 1, Reserved: true, Unplaced: []*api.UnplacedPod{{Message: "no slot"}}})
	var refusal *GangRefusal
	Equal(t, errors.As(err, &refusal) && refusal.Reserved, true)
	Equal(t, err.Error(), "1 of 2 pods fit: no slot")
	Must(t, ask(&api.ReserveGangResponse{Reservations: []*api.Reservation{{Node: "b"}, {Node: "a"}}}))
	Equal(t, fmt.Sprint(nodes), "[b a]")

	// The API would take an empty list for every node.
	_, err = binder.AssumeGang(background, pods, []string{})
	Equal(t, fmt.Sprint(err), "the gang has no candidate nodes")
}

func TestAGangWaitsThroughStalenessAndAChangeOfLeader(t *testing.T) {
	server, conn := connect(t)
	binder, pods := NewBinder(conn, BinderOptions{Options: options}), []*corev1.Pod{podWithClaim("x")}
	defer binder.Close()
	wait := func() error { return binder.WaitForGang(background, pods, nil) }
	result := Go(wait)
	var request api.WatchGangRequest
	call := server.Expect("WatchGang", &request)
	Equal(t, request.MinRevisions["Pod"], "7-aa")
	call.Send(&api.WatchGangResponse{Unplaced: []*api.UnplacedPod{{}}}, &api.WatchGangResponse{FitCount: 1, Stale: &metav1.Staleness{}})
	call.Fail(codes.Unavailable, "NOT_LEADER")
	server.Expect("WatchGang", &request).Send(&api.WatchGangResponse{FitCount: 1})
	Must(t, Receive(t, result))

	result = Go(wait)
	server.Expect("WatchGang", &request).Fail(codes.AlreadyExists, "POD_ASSIGNED")
	Equal(t, status.Code(Receive(t, result)), codes.AlreadyExists)
}
