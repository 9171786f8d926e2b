package client

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	gatewayv1 "moorage.io/clients/go/api/gateway/v1"
	metav1 "moorage.io/clients/go/api/meta/v1"
	. "moorage.io/clients/go/internal/testserver"
)

func dial(t *testing.T, config Config) *grpc.ClientConn {
	conn, err := Dial(config)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func list(conn *grpc.ClientConn) <-chan error {
	return Go(func() error {
		_, err := gatewayv1.NewResourceServiceClient(conn).List(context.Background(), &gatewayv1.ListRequest{})
		return err
	})
}

func write(t *testing.T, path, text string) string {
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// selfSigned returns a certificate for name, and its PEM with the key.
func selfSigned(t *testing.T, name string) (tls.Certificate, string) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	Must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, string(text)
}

func TestABadConfigIsRefusedWithItsCause(t *testing.T) {
	local, folder := []string{"127.0.0.1:1"}, t.TempDir()
	_, text := selfSigned(t, "localhost")
	ca, empty := write(t, filepath.Join(folder, "ca"), text), write(t, filepath.Join(folder, "empty"), "\n")
	for cause, config := range map[string]Config{
		"no address":      {},
		"not HOST:PORT":   {Addresses: []string{"localhost"}},
		"not on loopback": {Addresses: []string{"gateway.invalid:7470"}},
		"need TLS":        {Addresses: local, TokenFile: empty},
		"together":        {Addresses: local, CAFile: ca, CertFile: ca},
		"combined":        {Addresses: local, CAFile: ca, Insecure: true},
		"no PEM":          {Addresses: local, CAFile: empty},
		"is empty":        {Addresses: local, CAFile: ca, TokenFile: empty},
	} {
		if _, err := Dial(config); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v gave %v, not %q", config, err, cause)
		}
	}
}

func TestARotatedAuthorityAndTokenAreUsedWithoutDiallingAgain(t *testing.T) {
	certificate, authority := selfSigned(t, "gateway.test")
	_, other := selfSigned(t, "gateway.test")
	server := Start(t, grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{certificate},
		ClientAuth:   tls.RequireAnyClientCert,
	})))
	folder := t.TempDir()
	ca, token := write(t, filepath.Join(folder, "ca"), other), write(t, filepath.Join(folder, "token"), "first")
	own := write(t, filepath.Join(folder, "own"), other)
	config := Config{Addresses: []string{server.Address}, ServerName: "gateway.test", CAFile: ca, TokenFile: token, CertFile: own, KeyFile: own}
	conn := dial(t, config)

	config.RetryTimeout = -1
	if err := Receive(t, list(dial(t, config))); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Fatalf("another authority's gateway gave %v", err)
	}
	write(t, ca, authority)
	for _, text := range []string{"first", "second"} {
		write(t, token, text+"\n")
		result := list(conn)
		call := server.Expect("List", &gatewayv1.ListRequest{})
		Equal(t, metadata.ValueFromIncomingContext(call.Context(), "authorization")[0], "Bearer "+text)
		call.Reply(&gatewayv1.ListResponse{})
		Must(t, Receive(t, result))
	}
}

func TestOnlyUnavailableIdempotentCallsAreRepeated(t *testing.T) {
	server := Start(t)
	conn := dial(t, Config{Addresses: []string{server.Address}})
	result := list(conn)
	server.Expect("List", &gatewayv1.ListRequest{}).Fail(codes.Unavailable, "NOT_LEADER")
	server.Expect("List", &gatewayv1.ListRequest{}).Fail(codes.PermissionDenied, "FORBIDDEN")
	Equal(t, Reason(fmt.Errorf("wrapped: %w", Receive(t, result))), metav1.ErrorReason_ERROR_REASON_FORBIDDEN)

	result = Go(func() error {
		return conn.Invoke(context.Background(), "/other.Service/Write", &gatewayv1.ListRequest{}, &gatewayv1.ListResponse{})
	})
	server.Expect("Write", &gatewayv1.ListRequest{}).Fail(codes.Unavailable, "KUBERNETES_API")
	Equal(t, status.Code(Receive(t, result)), codes.Unavailable)
}

func TestRetriesEndWithTheLastCause(t *testing.T) {
	server := Start(t)
	server.Stop()
	err := Receive(t, list(dial(t, Config{Addresses: []string{server.Address}, RetryTimeout: time.Millisecond})))
	Equal(t, status.Code(err), codes.Unavailable)
}

func TestADeadReplicaIsSkippedAndALargeAnswerArrives(t *testing.T) {
	dead, live := Start(t), Start(t)
	dead.Stop()
	result := list(dial(t, Config{Addresses: []string{dead.Address, live.Address}}))
	live.Expect("List", &gatewayv1.ListRequest{}).Reply(&gatewayv1.ListResponse{NextPageToken: strings.Repeat("x", 5<<20)})
	Must(t, Receive(t, result))
}
