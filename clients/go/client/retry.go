package client

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"moorage.io/clients/go/internal/retry"
)

// retryUnavailable repeats idempotent calls. gRPC's own retries stop after five attempts, which is
// less than a change of leader takes.
func retryUnavailable(timeout time.Duration) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var backoff retry.Backoff
		var giveUp time.Time
		for {
			start := time.Now()
			err := invoke(ctx, method, request, reply, conn, options...)
			if status.Code(err) != codes.Unavailable || timeout < 0 || !idempotent(method) {
				return err
			}
			// A Bind may run well for minutes between two outages.
			if giveUp.IsZero() || time.Since(start) > max(timeout, time.Minute) {
				giveUp = time.Now().Add(timeout)
			}
			if time.Now().After(giveUp) || !backoff.Wait(ctx) {
				return err
			}
		}
	}
}

// idempotent says whether the API marks "/SERVICE/METHOD" as safe to repeat.
func idempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if err != nil {
		return false
	}
	options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
