// Command gang-scheduler places groups of pods whole or not at all, by their volumes.
//
// It takes the pods with `schedulerName: gang`. Those of a namespace with the same label
// `moorage.io/gang` are a gang, which waits until it has as many as the annotation
// `moorage.io/gang-size` says. CPU and memory are not counted.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"moorage.io/clients/go/client"
	"moorage.io/clients/go/informers"
	"moorage.io/clients/go/placement"
)

var (
	servers    = flag.String("server", "127.0.0.1:7470", "the gateway's `addresses`, with commas between them")
	serverCA   = flag.String("server-ca", "", "the `file` with the authority of the gateway's certificate")
	tokenFile  = flag.String("token-file", "", "the `file` with a token for the gateway")
	kubeconfig = flag.String("kubeconfig", os.Getenv("KUBECONFIG"), "the `file` for creating Bindings; the pod's own account if empty")
	direct     = flag.Bool("direct", false, "run the informers on the API server, to compare")
	trace      = flag.Bool("trace", false, "print every event of the informers")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		klog.Exit(err)
	}
}

func run(ctx context.Context) error {
	start := time.Now()
	core, err := coreClient()
	if err != nil {
		return err
	}
	conn, err := client.Dial(client.Config{Addresses: strings.Split(*servers, ","), CAFile: *serverCA, TokenFile: *tokenFile})
	if err != nil {
		return err
	}
	defer conn.Close()

	factory := informers.NewFactory(conn)
	defer factory.Stop()
	informerFor := func(resource string, object runtime.Object) cache.SharedIndexInformer {
		if *direct {
			source := cache.NewListWatchFromClient(core, resource, "", fields.Everything())
			return cache.NewSharedIndexInformer(source, object, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		}
		return factory.Informer(informers.KindOf(object))
	}
	pods, nodes := informerFor("pods", &corev1.Pod{}), informerFor("nodes", &corev1.Node{})
	scheduler, err := newScheduler(conn, placement.Options{Revisions: factory.Revisions}, core, pods, nodes)
	if err != nil {
		return err
	}
	for _, informer := range []cache.SharedIndexInformer{pods, nodes} {
		if *trace {
			if _, err := informer.AddEventHandler(tracer); err != nil {
				return err
			}
		}
		go informer.Run(ctx.Done())
	}
	for !pods.HasSynced() || !nodes.HasSynced() {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(10 * time.Millisecond):
		}
	}
	klog.InfoS("Synced", "after", time.Since(start))
	scheduler.run(ctx)
	return nil
}

// coreClient calls the API server's core group, without compiling a clientset for all the others.
func coreClient() (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.ContentType = runtime.ContentTypeProtobuf
	// The API server's own flow control sets the pace.
	config.QPS = -1
	return rest.RESTClientFor(config)
}

var tracer = cache.ResourceEventHandlerFuncs{
	AddFunc:    func(object any) { printEvent("added", object) },
	UpdateFunc: func(_, object any) { printEvent("updated", object) },
	DeleteFunc: func(object any) { printEvent("deleted", lastState(object)) },
}

func printEvent(event string, object any) {
	if accessor, err := meta.Accessor(object); err == nil {
		fmt.Println("event", event, accessor.GetUID(), accessor.GetResourceVersion(), klog.KObj(accessor))
	}
}
