// Package client connects to Moorage's gateway, and reads its errors.
//
// The connection serves every stub under api/, and the packages informers and placement.
package client

import (
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"moorage.io/clients/go/internal/retry"
)

// maxAnswerBytes leaves room for a Filter of a million pairs of pod and node.
const maxAnswerBytes = 256 << 20

// Config says where the gateway is, and who calls it. Its files are read again as they rotate.
type Config struct {
	// Addresses are HOST:PORT of the gateway's Service, or of each replica.
	Addresses []string
	// CAFile holds the authorities of the gateway's certificate. It switches TLS on.
	CAFile string
	// ServerName is the name in that certificate, if it is not the address's host.
	ServerName string
	// TokenFile holds a bearer token, such as a projected one with the audience "moorage".
	TokenFile string
	// CertFile and KeyFile hold a client certificate.
	CertFile, KeyFile string
	// Insecure allows addresses other than loopback without TLS.
	Insecure bool
	// RetryTimeout is how long a call that is safe to repeat is tried again while it is
	// UNAVAILABLE: 1 minute if zero, and not at all if negative. The call's context ends it sooner.
	RetryTimeout time.Duration
}

// Dial returns a connection, which connects on first use and again within seconds of an outage.
// The options are applied last.
func Dial(config Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("moorage: %w", err)
	}
	var state resolver.State
	for _, address := range config.Addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address, ServerName: address})
	}
	// Host names are looked up at each attempt to connect.
	addresses := manual.NewBuilderWithScheme("moorage")
	addresses.InitialState(state)

	transport := insecure.NewCredentials()
	if config.CAFile != "" {
		loaded, err := config.loadTLS()
		if err != nil {
			return nil, fmt.Errorf("moorage: %w", err)
		}
		transport = reloadingTLS{loaded, config}
	}
	if config.RetryTimeout == 0 {
		config.RetryTimeout = time.Minute
	}
	defaults := []grpc.DialOption{
		grpc.WithResolvers(addresses),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		grpc.WithTransportCredentials(transport),
		// gRPC's own backoff grows to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: retry.MinDelay, Multiplier: 2, Jitter: 0.2, MaxDelay: retry.MaxDelay},
			MinConnectTimeout: 10 * time.Second,
		}),
		// Without pings, a watch on a dead machine looks like a quiet one.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
		grpc.WithChainUnaryInterceptor(retryUnavailable(config.RetryTimeout)),
	}
	if config.TokenFile != "" {
		if _, err := tokenFile(config.TokenFile).read(); err != nil {
			return nil, fmt.Errorf("moorage: %w", err)
		}
		defaults = append(defaults, grpc.WithPerRPCCredentials(tokenFile(config.TokenFile)))
	}
	return grpc.NewClient("moorage:///"+config.Addresses[0], append(defaults, options...)...)
}

func (c Config) validate() error {
	switch {
	case len(c.Addresses) == 0:
		return errors.New("no address is given")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("CertFile and KeyFile must be given together")
	case c.CAFile == "" && (c.TokenFile != "" || c.CertFile != "" || c.ServerName != ""):
		return errors.New("TokenFile, CertFile and ServerName need TLS: set CAFile")
	case c.CAFile != "" && c.Insecure:
		return errors.New("CAFile and Insecure cannot be combined")
	}
	for _, address := range c.Addresses {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return fmt.Errorf("%q is not HOST:PORT", address)
		}
		if loopback := host == "localhost" || net.ParseIP(host).IsLoopback(); !loopback && c.CAFile == "" && !c.Insecure {
			return fmt.Errorf("%q is not on loopback: set CAFile, or Insecure", address)
		}
	}
	return nil
}
