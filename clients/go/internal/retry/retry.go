// Package retry paces the attempts at a call or a stream.
package retry

import (
	"context"
	"math/rand"
	"time"
)

// The first delay, and the longest.
const (
	MinDelay = 50 * time.Millisecond
	MaxDelay = 2 * time.Second
)

// Backoff doubles its delay with each wait. The zero value is ready to use.
type Backoff struct {
	delay time.Duration
}

// Wait sleeps for the next delay, with jitter. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool {
	b.delay = min(max(2*b.delay, MinDelay), MaxDelay)
	timer := time.NewTimer(b.delay/2 + time.Duration(rand.Int63n(int64(b.delay))))
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return ctx.Err() == nil
	}
}

// ResetIfLasted starts again from the first delay if the attempt that began at start lasted a
// while. A stream that ends as soon as it has opened is thus still slowed down.
func (b *Backoff) ResetIfLasted(start time.Time) {
	if time.Since(start) > MaxDelay {
		b.delay = 0
	}
}
