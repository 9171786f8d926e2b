package client

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	metav1 "moorage.io/clients/go/api/meta/v1"
)

// Reason says why a call failed. It is UNSPECIFIED for an error that is not Moorage's, and for a
// reason that is newer than this package. The error may be wrapped.
func Reason(err error) metav1.ErrorReason {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == "moorage.io" {
			return metav1.ErrorReason(metav1.ErrorReason_value["ERROR_REASON_"+info.GetReason()])
		}
	}
	return metav1.ErrorReason_ERROR_REASON_UNSPECIFIED
}
