// Package placement asks Moorage where a pod's volumes fit, and binds them there.
//
// A Predicate answers node by node from memory, and says when to try a refused pod again. A Binder
// reserves and binds. Neither calls Moorage about a single pod that has no storage.
package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	volumecachev1 "moorage.io/clients/go/api/volumecache/v1"
)

// Options are what a Predicate and a Binder should agree on.
type Options struct {
	// Revisions is usually the method of informers.Factory. With it, no answer comes from a state
	// that is older than what the caller has seen, such as one that lacks a new claim.
	Revisions func() map[string]string
	// Rules are the server's own if unset.
	Rules volumecachev1.PlacementRules
}

func (o Options) minRevisions() map[string]string {
	if o.Revisions == nil {
		return nil
	}
	return o.Revisions()
}

// filterRequest asks about one pod, on these nodes or else on all.
func (o Options) filterRequest(pod *volumecachev1.PodSource, nodes ...string) *volumecachev1.FilterRequest {
	return &volumecachev1.FilterRequest{
		Pods:              []*volumecachev1.PodSource{pod},
		Nodes:             nodes,
		Rules:             o.Rules,
		AllowUnknownNodes: true,
		MinRevisions:      o.minRevisions(),
	}
}

// Source spells a pod out for a request, without its managed fields.
func Source(pod *corev1.Pod) (*volumecachev1.PodSource, error) {
	slim := *pod
	slim.ManagedFields = nil
	encoded, err := slim.Marshal()
	if err != nil {
		return nil, fmt.Errorf("encoding pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return &volumecachev1.PodSource{Source: &volumecachev1.PodSource_Protobuf{Protobuf: encoded}}, nil
}

// hasStorage is false if every volume is of a type that fits on any node.
func hasStorage(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil &&
			v.EmptyDir == nil && v.HostPath == nil
	})
}

// podKey names a pod as Release does.
func podKey(pod *corev1.Pod) string {
	switch {
	case pod.UID != "":
		return string(pod.UID)
	case pod.Namespace == "":
		return corev1.NamespaceDefault + "/" + pod.Name
	}
	return pod.Namespace + "/" + pod.Name
}
