package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"moorage.io/clients/go/placement"
)

const (
	schedulerName  = "gang"
	gangLabel      = "moorage.io/gang"
	sizeAnnotation = "moorage.io/gang-size"
	gangIndex      = "gang"
	// workers is how many gangs can wait for their volumes at once.
	workers = 16
)

// waiting is the error for a gang that an event or a wake-up will queue again. It needs no timer.
type waiting struct{ error }

type scheduler struct {
	pods      cache.Indexer
	nodes     listersv1.NodeLister
	core      rest.Interface
	predicate *placement.Predicate
	binder    *placement.Binder
	queue     workqueue.TypedRateLimitingInterface[string]
	// bound has the UIDs of the pods whose Binding the informer may not show yet.
	bound sync.Map
	// waits has the context.CancelFunc of each gang that waits for room.
	waits sync.Map
}

func newScheduler(conn grpc.ClientConnInterface, options placement.Options, core rest.Interface, pods, nodes cache.SharedIndexInformer) (*scheduler, error) {
	s := &scheduler{
		pods:   pods.GetIndexer(),
		nodes:  listersv1.NewNodeLister(nodes.GetIndexer()),
		core:   core,
		binder: placement.NewBinder(conn, placement.BinderOptions{Options: options}),
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 10*time.Second)),
	}
	s.predicate = placement.NewPredicate(conn, placement.PredicateOptions{Options: options, Wake: s.enqueue})

	indexErr := pods.AddIndexers(cache.Indexers{gangIndex: func(pod any) ([]string, error) { return gangOf(pod.(*corev1.Pod)), nil }})
	_, podsErr := pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    s.podChanged,
		UpdateFunc: func(_, pod any) { s.podChanged(pod) },
		DeleteFunc: func(object any) {
			pod := lastState(object).(*corev1.Pod)
			s.predicate.Forget(pod)
			s.bound.Delete(pod.UID)
			s.enqueue(pod)
		},
	})
	// A verdict may name a node before the lister has it.
	_, nodesErr := nodes.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{AddFunc: func(_ any, initial bool) {
		if !initial {
			for _, gang := range s.pods.ListIndexFuncValues(gangIndex) {
				s.queue.Add(gang)
			}
		}
	}})
	return s, errors.Join(indexErr, podsErr, nodesErr)
}

// gangOf is the key of the pod's gang, if the pod is ours. One without the label is a gang of one.
func gangOf(pod *corev1.Pod) []string {
	if pod.Spec.SchedulerName != schedulerName || pod.DeletionTimestamp != nil {
		return nil
	}
	if name := pod.Labels[gangLabel]; name != "" {
		return []string{pod.Namespace + "/" + name}
	}
	return []string{pod.Namespace + "/pod/" + pod.Name}
}

func lastState(object any) any {
	if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
		return unknown.Obj
	}
	return object
}

func (s *scheduler) podChanged(object any) {
	pod := object.(*corev1.Pod)
	if pod.Spec.NodeName != "" {
		s.predicate.Forget(pod)
	}
	s.enqueue(pod)
}

func (s *scheduler) enqueue(pod *corev1.Pod) {
	for _, gang := range gangOf(pod) {
		s.queue.Add(gang)
	}
}

func (s *scheduler) run(ctx context.Context) {
	defer s.binder.Close()
	defer s.predicate.Close()
	defer s.queue.ShutDown()
	for i := 0; i < workers; i++ {
		go func() {
			for s.next(ctx) {
			}
		}()
	}
	<-ctx.Done()
}

func (s *scheduler) next(ctx context.Context) bool {
	gang, shutDown := s.queue.Get()
	if shutDown {
		return false
	}
	defer s.queue.Done(gang)
	switch err := s.schedule(ctx, gang); {
	case err == nil:
		s.queue.Forget(gang)
	case errors.As(err, &waiting{}):
		klog.InfoS("Waiting", "gang", gang, "cause", err)
		s.queue.Forget(gang)
	default:
		klog.InfoS("Will try again", "gang", gang, "cause", err)
		s.queue.AddRateLimited(gang)
	}
	return true
}

func (s *scheduler) schedule(ctx context.Context, gang string) error {
	if cancel, ok := s.waits.LoadAndDelete(gang); ok {
		cancel.(context.CancelFunc)()
	}
	pods, err := s.pending(gang)
	if err != nil || len(pods) == 0 {
		return err
	}
	candidates, err := s.candidates(ctx, pods)
	if err != nil {
		return err
	}
	nodes, err := s.binder.AssumeGang(ctx, pods, candidates)
	if errors.As(err, new(*placement.GangRefusal)) {
		s.wait(ctx, gang, pods, candidates)
		return waiting{err}
	} else if err != nil {
		return err
	}
	// No pod gets its node until all have their volumes.
	if err := forEach(pods, func(i int) error { return s.binder.BindPodVolumes(ctx, pods[i], nodes[i]) }); err != nil {
		return errors.Join(err, s.binder.RevertAssumedPodVolumes(ctx, pods...))
	}
	// A pod whose Binding fails keeps its reservation for the next try.
	if err := forEach(pods, func(i int) error { return s.bind(ctx, pods[i], nodes[i]) }); err != nil {
		return err
	}
	klog.InfoS("Placed", "gang", gang, "nodes", nodes)
	return nil
}

// wait queues the gang once it fits as a whole, which need not change any one pod's verdict.
func (s *scheduler) wait(ctx context.Context, gang string, pods []*corev1.Pod, candidates []string) {
	ctx, cancel := context.WithCancel(ctx)
	s.waits.Store(gang, cancel)
	go func() {
		if err := s.binder.WaitForGang(ctx, pods, candidates); err == nil {
			s.queue.Add(gang)
		} else if ctx.Err() == nil {
			klog.InfoS("Will try again", "gang", gang, "cause", err)
			s.queue.AddAfter(gang, time.Second)
		}
	}()
}

// pending returns the gang's pods that have no node, once the gang is complete.
func (s *scheduler) pending(gang string) ([]*corev1.Pod, error) {
	members, err := s.pods.ByIndex(gangIndex, gang)
	var pods []*corev1.Pod
	for _, member := range members {
		pod := member.(*corev1.Pod)
		if _, bound := s.bound.Load(pod.UID); bound || pod.Spec.NodeName != "" {
			continue
		}
		if pod.Labels[gangLabel] != "" {
			size, err := strconv.Atoi(pod.Annotations[sizeAnnotation])
			if err != nil {
				return nil, waiting{fmt.Errorf("the annotation %s of pod %s is not a number", sizeAnnotation, pod.Name)}
			}
			if len(members) < size {
				return nil, waiting{fmt.Errorf("it has %d of %d pods", len(members), size)}
			}
		}
		pods = append(pods, pod)
	}
	return pods, err
}

// candidates returns the nodes that can take any of the pods. It asks node by node, which is where
// a full scheduler would run its other predicates.
func (s *scheduler) candidates(ctx context.Context, pods []*corev1.Pod) ([]string, error) {
	if err := forEach(pods, func(i int) error { return s.predicate.Wait(ctx, pods[i]) }); err != nil {
		return nil, waiting{err}
	}
	nodes, err := s.nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	candidates := sets.New[string]()
	for _, pod := range pods {
		fits, cause := false, errors.New("there are no nodes")
		for _, node := range nodes {
			if err := s.predicate.Fits(pod, node.Name); err != nil {
				cause = err
			} else {
				fits = true
				candidates.Insert(node.Name)
			}
		}
		if !fits {
			return nil, waiting{fmt.Errorf("pod %s fits nowhere: %w", pod.Name, cause)}
		}
	}
	return sets.List(candidates), nil
}

func (s *scheduler) bind(ctx context.Context, pod *corev1.Pod, node string) error {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
	err := s.core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("binding").
		Body(binding).Timeout(30 * time.Second).Do(ctx).Error()
	if err == nil {
		s.bound.Store(pod.UID, nil)
	}
	return err
}

// forEach makes a call for each pod, all at once.
func forEach(pods []*corev1.Pod, call func(i int) error) error {
	errs := make([]error, len(pods))
	var calls sync.WaitGroup
	for i := range pods {
		calls.Add(1)
		go func(i int) {
			defer calls.Done()
			errs[i] = call(i)
		}(i)
	}
	calls.Wait()
	return errors.Join(errs...)
}
