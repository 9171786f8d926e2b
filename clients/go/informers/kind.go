package informers

import (
	"fmt"
	"path"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	gatewayv1 "moorage.io/clients/go/api/gateway/v1"
)

// Kind says which objects an informer holds. Equal kinds share one informer.
type Kind struct {
	// Name is the kind as the gateway knows it, such as "Pod".
	Name string
	// Namespace and the selectors, where set, must all hold. They have Kubernetes' syntax.
	Namespace, LabelSelector, FieldSelector string

	objectType reflect.Type
}

// KindOf is the kind that is named after an object's Go type, such as &corev1.Pod{}. The type must
// be of the API version that the gateway serves.
//
// For a custom resource, pass its own type or &unstructured.Unstructured{}, and set Name.
func KindOf(object runtime.Object) Kind {
	objectType := reflect.TypeOf(object).Elem()
	return Kind{Name: objectType.Name(), objectType: objectType}
}

func (k Kind) newObject() runtime.Object {
	if k.objectType == nil {
		panic("informers: a Kind must come from KindOf")
	}
	return reflect.New(k.objectType).Interface().(runtime.Object)
}

func (k Kind) decode(resource *gatewayv1.Resource) (runtime.Object, error) {
	if err := k.checkVersion(resource.GetApiVersion()); err != nil {
		return nil, err
	}
	object := k.newObject()
	var err error
	if text := resource.GetJson(); text != nil {
		err = json.Unmarshal(text, object)
	} else if message, ok := object.(interface{ Unmarshal([]byte) error }); ok && resource.GetProtobuf() != nil {
		err = message.Unmarshal(resource.GetProtobuf())
	} else {
		err = fmt.Errorf("%T cannot be read from what the gateway sent: use the kind's type from k8s.io/api", object)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding %q: %w", resource.GetNamespace()+"/"+resource.GetName(), err)
	}
	return object, nil
}

// checkVersion refuses a type of k8s.io/api from another version. Protobuf would fill in the wrong
// fields without an error.
func (k Kind) checkVersion(apiVersion string) error {
	source := k.objectType.PkgPath()
	if apiVersion != "" && strings.Contains(source, "k8s.io/api/") && path.Base(source) != path.Base(apiVersion) {
		return fmt.Errorf("the gateway serves %s in %s, and the informer's type is from %s", k.Name, apiVersion, source)
	}
	return nil
}
