package informers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	gatewayv1 "moorage.io/clients/go/api/gateway/v1"
	mooragev1 "moorage.io/clients/go/api/meta/v1"
	"moorage.io/clients/go/client"
	. "moorage.io/clients/go/internal/testserver"
)

const (
	added    = mooragev1.EventType_EVENT_TYPE_ADDED
	modified = mooragev1.EventType_EVENT_TYPE_MODIFIED
	deleted  = mooragev1.EventType_EVENT_TYPE_DELETED
)

var pods = KindOf(&corev1.Pod{})

// The shape of client-go's PodInformer.
var _ interface {
	Informer() cache.SharedIndexInformer
	Lister() listersv1.PodLister
} = Typed[listersv1.PodLister]{}

type rig struct {
	*Factory
	t      *testing.T
	server *Server
	events chan string
}

func newRig(t *testing.T) *rig {
	server := Start(t)
	conn, err := client.Dial(client.Config{Addresses: []string{server.Address}})
	Must(t, err)
	r := &rig{NewFactory(conn), t, server, make(chan string, 100)}
	t.Cleanup(func() { r.Stop(); conn.Close() })
	return r
}

// started has handlers for pods, which have seen a and b at revision 10-aa.
func started(t *testing.T) (*rig, *Call) {
	r := newRig(t)
	note := func(event string, object any) {
		if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = unknown.Obj
		}
		r.events <- fmt.Sprint(event, " ", object.(*corev1.Pod).Name, "@", object.(*corev1.Pod).ResourceVersion)
	}
	Must(t, r.AddEventHandler(Handlers{
		Kind:   pods,
		Add:    func(pod any) { note("add", pod) },
		Update: func(_, pod any) { note("update", pod) },
		Delete: func(pod any) { note("delete", pod) },
	}))
	r.Start()
	stream := r.watched("", "")
	stream.Send(pod(added, "a", "3", ""), pod(added, "b", "4", ""), synced("10-aa"))
	Must(t, Receive(t, Go(func() error { return r.WaitForSync(context.Background()) })))
	Equal(t, len(r.events), 2)
	r.saw("add a@3", "add b@4")
	return r, stream
}

func (r *rig) watched(minRevision, resumeFrom string) *Call {
	r.t.Helper()
	var request gatewayv1.WatchRequest
	call := r.server.Expect("Watch", &request)
	Equal(r.t, [3]string{request.Kind, request.MinRevision, request.ResumeFrom}, [3]string{"Pod", minRevision, resumeFrom})
	return call
}

// saw takes the next events in any order: that of a relist differs between versions of client-go.
func (r *rig) saw(events ...string) {
	r.t.Helper()
	var got []string
	for range events {
		got = append(got, Receive(r.t, r.events))
	}
	slices.Sort(got)
	slices.Sort(events)
	Equal(r.t, fmt.Sprint(got), fmt.Sprint(events))
}

func (r *rig) unhealthy(cause string) {
	r.t.Helper()
	Eventually(r.t, cause, func() bool { return strings.Contains(fmt.Sprint(r.Health()), cause) })
}

func pod(event mooragev1.EventType, name, version, revision string) *gatewayv1.WatchResponse {
	encoded, _ := (&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: version}}).Marshal()
	resource := &gatewayv1.Resource{ApiVersion: "v1", Name: name, ResourceVersion: version, Object: &gatewayv1.Resource_Protobuf{Protobuf: encoded}}
	return &gatewayv1.WatchResponse{Type: event, Resource: resource, Revision: revision}
}

func synced(revision string) *gatewayv1.WatchResponse {
	return &gatewayv1.WatchResponse{Type: mooragev1.EventType_EVENT_TYPE_SYNCED, Revision: revision}
}

func TestChangesFollowTheSnapshotOnTheSameStream(t *testing.T) {
	r, stream := started(t)
	stream.Send(&gatewayv1.WatchResponse{Type: 99}, pod(modified, "a", "11", "11-bb"), pod(deleted, "b", "4", "12-cc"))
	r.saw("update a@11", "delete b@4")
	listed, err := WithLister(r.Informer(pods), listersv1.NewPodLister).Lister().Pods("shop").List(labels.Everything())
	Must(t, err)
	Equal(t, len(listed), 1)
	Equal(t, r.Revisions()["Pod"], "12-cc")
	Must(t, r.Health())

	r.Stop()
	Receive(t, stream.Context().Done())
}

func TestABrokenStreamResumesFromItsRevisionAndNotFromADeletedObjects(t *testing.T) {
	r, stream := started(t)
	stream.Send(pod(deleted, "b", "4", "12-cc"))
	stream.Fail(codes.Unauthenticated, "UNAUTHENTICATED")
	r.watched("", "12-cc").Fail(codes.Unavailable, "NOT_SYNCED")
	r.unhealthy("NOT_SYNCED")
	r.watched("", "12-cc").Send(pod(added, "c", "13", "13-dd"), synced("13-dd"))
	r.saw("delete b@4", "add c@13")
	Must(t, r.Health())
}

func TestAStreamThatCannotResumeGetsASnapshotThatIsNoOlder(t *testing.T) {
	r, stream := started(t)
	stream.Fail(codes.Unavailable, "DRAINING")
	r.watched("", "10-aa").Fail(codes.OutOfRange, "")
	// Half a snapshot counts for nothing.
	stream = r.watched("10-aa", "")
	stream.Send(pod(added, "c", "15", ""))
	stream.Fail(codes.Unavailable, "DRAINING")
	r.watched("10-aa", "").Send(pod(added, "a", "14", ""), synced("20-ee"))
	r.saw("update a@14", "delete b@4")
}

func TestChangesThatLackARevisionCountOnlyOnceOneFollows(t *testing.T) {
	r, stream := started(t)
	stream.Send(pod(deleted, "b", "4", ""))
	stream.Fail(codes.Unavailable, "DRAINING")
	r.watched("", "10-aa").Send(synced("10-aa"), pod(modified, "b", "11", ""), pod(modified, "a", "12", "12-bb"))
	r.saw("update b@11", "update a@12")
}

func TestAfterAnEtcdRestoreTheInformerFollowsTheClusterBack(t *testing.T) {
	r, stream := started(t)
	stream.Fail(codes.Unavailable, "DRAINING")
	r.watched("", "10-aa").Fail(codes.OutOfRange, "")
	r.watched("10-aa", "").Fail(codes.OutOfRange, "")
	r.watched("", "").Send(pod(added, "a", "2", ""), synced("2-ff"))
	r.saw("update a@2", "delete b@4")
	Equal(t, r.Revisions()["Pod"], "2-ff")
}

func TestAReplicaWithoutRevisionsIsNotBelieved(t *testing.T) {
	r, stream := started(t)
	stream.Fail(codes.Unavailable, "DRAINING")
	r.watched("", "10-aa").Send(pod(added, "a", "1", ""), synced(""))
	r.unhealthy("0.1.0")
	r.watched("", "10-aa").Send(synced("10-aa"), pod(modified, "b", "11", "11-bb"))
	r.saw("update b@11")
}

func TestAStaleGatewayAndAnUnreadableObjectShowInHealth(t *testing.T) {
	r, stream := started(t)
	changed := mooragev1.EventType_EVENT_TYPE_STALENESS_CHANGED
	stream.Send(&gatewayv1.WatchResponse{Type: changed, Revision: "10-aa", Stale: &mooragev1.Staleness{Cause: "no route"}})
	r.unhealthy("Pod: the gateway is stale: no route")
	stream.Send(&gatewayv1.WatchResponse{Type: changed, Revision: "10-aa"})
	Eventually(t, "it is healthy", func() bool { return r.Health() == nil })

	broken := pod(added, "c", "11", "11-bb")
	broken.Resource.Object = &gatewayv1.Resource_Json{Json: []byte("{")}
	stream.Send(broken)
	r.unhealthy(`decoding "/c"`)
	r.watched("", "10-aa")
}

func TestAnObjectOfAnotherAPIVersionIsNotDecoded(t *testing.T) {
	r, stream := started(t)
	other := pod(added, "c", "11", "11-bb")
	other.Resource.ApiVersion = "v2"
	stream.Send(other)
	r.unhealthy("serves Pod in v2, and the informer's type is from k8s.io/api/core/v1")
}

func TestWaitForSyncNamesTheKindAndTheMissingPermission(t *testing.T) {
	r := newRig(t)
	r.Informer(pods)
	r.Start()
	r.watched("", "").Fail(codes.PermissionDenied, "FORBIDDEN")
	r.unhealthy("FORBIDDEN")
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if text := fmt.Sprint(r.WaitForSync(ctx)); !strings.Contains(text, "Pod has not synced") || !strings.Contains(text, "FORBIDDEN") {
		t.Fatal(text)
	}
}

func TestACustomKindIsReadFromJSONAndFiltered(t *testing.T) {
	r := newRig(t)
	r.Start()
	queues := KindOf(&unstructured.Unstructured{})
	queues.Name, queues.Namespace, queues.LabelSelector, queues.FieldSelector = "Queue", "shop", "a=b", "metadata.name!=c"
	name := func(object any) string { return object.(*unstructured.Unstructured).GetName() }
	Must(t, r.AddEventHandler(Handlers{
		Kind:   queues,
		Filter: func(queue any) bool { return name(queue) != "hidden" },
		Add:    func(queue any) { r.events <- name(queue) },
	}))
	var request gatewayv1.WatchRequest
	stream := r.server.Expect("Watch", &request)
	Equal(t, strings.Join([]string{request.Kind, request.Namespace, request.LabelSelector, request.FieldSelector}, " "), "Queue shop a=b metadata.name!=c")
	stream.Send(synced("1-aa"))
	for _, name := range []string{"hidden", "shown"} {
		text := fmt.Sprintf(`{"apiVersion": "example.com/v1", "kind": "Queue", "metadata": {"name": %q}}`, name)
		stream.Send(&gatewayv1.WatchResponse{Type: added, Revision: "2-bb", Resource: &gatewayv1.Resource{Object: &gatewayv1.Resource_Json{Json: []byte(text)}}})
	}
	r.saw("shown")
}
