package placement

import (
	"errors"
	"fmt"

	volumecachev1 "moorage.io/clients/go/api/volumecache/v1"
)

// ErrNoVerdict is in the error for a pod of which it is not known whether it fits.
var ErrNoVerdict = errors.New("no verdict on the pod's volumes")

// Refusal is the error for a node that cannot take a pod's volumes.
type Refusal struct {
	Reason volumecachev1.RefusalReason
	// Message names the claim, volume or driver.
	Message string
	// EvictionMayHelp is false where preemption is pointless.
	EvictionMayHelp bool
	// Reserved says that the pod would fit if nothing were reserved for other pods.
	Reserved bool
}

func (r *Refusal) Error() string { return r.Message }

func noVerdict(cause error) error { return fmt.Errorf("%w: %w", ErrNoVerdict, cause) }

// verdict is one pod's answer for every node. It does not change.
type verdict struct {
	nodes nodeIndex
	// causes has an index into refusals for each node.
	causes []int32
	// refusals[0] is nil, for the nodes that fit.
	refusals []error
}

// nodeIndex numbers the nodes. Verdicts on the same nodes share one, and so cost 4 bytes a node.
type nodeIndex map[string]int

// onlyFit is the fit of the one pod that was asked about, unless it may be out of date.
func onlyFit(answer *volumecachev1.FilterResponse) (*volumecachev1.PodFit, error) {
	if stale := answer.GetStale(); stale != nil {
		return nil, fmt.Errorf("placement is stale: %s", stale.GetCause())
	}
	if len(answer.GetFits()) != 1 {
		return nil, fmt.Errorf("the answer is about %d pods", len(answer.GetFits()))
	}
	return answer.GetFits()[0], nil
}

// newVerdict uses known if that has just the nodes of the fit.
func newVerdict(fit *volumecachev1.PodFit, known nodeIndex) *verdict {
	groups, refusals := [][]string{fit.GetFeasibleNodes()}, []error{nil}
	for _, r := range fit.GetRefusals() {
		groups = append(groups, r.GetNodes())
		refusals = append(refusals, &Refusal{r.GetReason(), r.GetMessage(), r.GetEvictionMayHelp(), r.GetReserved()})
	}
	v := &verdict{nodes: indexOf(groups, known), refusals: refusals}
	v.causes = make([]int32, len(v.nodes))
	for cause, group := range groups {
		for _, node := range group {
			v.causes[v.nodes[node]] = int32(cause)
		}
	}
	return v
}

func indexOf(groups [][]string, known nodeIndex) nodeIndex {
	count, found := 0, 0
	for _, group := range groups {
		count += len(group)
		for _, node := range group {
			if _, ok := known[node]; ok {
				found++
			}
		}
	}
	if found == count && count == len(known) {
		return known
	}
	index := make(nodeIndex, count)
	for _, group := range groups {
		for _, node := range group {
			if _, ok := index[node]; !ok {
				index[node] = len(index)
			}
		}
	}
	return index
}

func (v *verdict) on(node string) error {
	number, ok := v.nodes[node]
	if !ok {
		return noVerdict(fmt.Errorf("placement does not know node %s", node))
	}
	return v.refusals[v.causes[number]]
}
