// Package testserver is a gRPC server on loopback that hands each call to the test.
//
// It is for orders of events that a real gateway cannot be made to show on demand.
package testserver

import (
	"net"
	"path"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// timeout is sized for a heavily loaded machine: only failures reach it.
const timeout = time.Minute

// Server takes calls of any method.
type Server struct {
	Address string
	// Stop closes the port and every connection.
	Stop  func()
	t     *testing.T
	calls chan *Call
}

// Call is open until the test ends it or the client leaves.
type Call struct {
	grpc.ServerStream
	t   *testing.T
	end chan error
}

// Start serves on a free port until the test ends.
func Start(t *testing.T, options ...grpc.ServerOption) *Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	s := &Server{Address: listener.Addr().String(), t: t, calls: make(chan *Call, 100)}
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		call := &Call{stream, t, make(chan error, 1)}
		s.calls <- call
		select {
		case err := <-call.end:
			return err
		case <-stream.Context().Done():
			return nil
		}
	}))...)
	s.Stop = server.Stop
	t.Cleanup(server.Stop)
	go server.Serve(listener)
	return s
}

// Expect waits for the next call, which must be of this method, and reads its request.
func (s *Server) Expect(method string, request proto.Message) *Call {
	s.t.Helper()
	call := Receive(s.t, s.calls)
	if called, _ := grpc.MethodFromServerStream(call); path.Base(called) != method {
		s.t.Fatalf("%s was called instead of %s", called, method)
	}
	Must(s.t, call.RecvMsg(request))
	return call
}

// Send sends messages, and leaves the call open.
func (c *Call) Send(messages ...proto.Message) {
	c.t.Helper()
	for _, message := range messages {
		Must(c.t, c.SendMsg(message))
	}
}

// Reply answers a unary call.
func (c *Call) Reply(message proto.Message) {
	c.t.Helper()
	c.Send(message)
	c.end <- nil
}

// Fail ends the call with a reason, such as "NOT_LEADER", which is also its message.
func (c *Call) Fail(code codes.Code, reason string) {
	failure, err := status.New(code, reason).WithDetails(&errdetails.ErrorInfo{Domain: "moorage.io", Reason: reason})
	Must(c.t, err)
	c.end <- failure.Err()
}

// Go runs a call in the background, so that the test can answer it.
func Go(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// Receive waits for a value, or for the channel to close.
func Receive[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(timeout):
		t.Fatal("nothing came")
	}
	return value
}

// Eventually waits until a condition holds.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > timeout {
			t.Fatalf("never true: %s", what)
		}
	}
}

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless the values are equal.
func Equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}
