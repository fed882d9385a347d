//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

const (
	// maxFruitless is how many attempts in a row may bring nothing before a transfer is given up.
	maxFruitless = 3
	retryPause   = 100 * time.Millisecond
)

var errStalled = fmt.Errorf("nothing arrived for %v", stallTimeout)

// A resumer reads one blob through as many connections as it takes, and never past its size.
type resumer struct {
	ctx          context.Context
	open         func(ctx context.Context, offset int64) (io.ReadCloser, error)
	offset, size int64
	// mayBeShorter makes size a limit only.
	mayBeShorter bool

	current   *attempt
	fruitless int
	err       error
}

// An attempt is one connection. Ending its context closes its body.
type attempt struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	body   io.Reader
	close  func()
}

func (r *resumer) begin() *attempt {
	ctx, cancel := context.WithCancelCause(r.ctx)
	r.current = &attempt{ctx: ctx, cancel: cancel, close: func() {}}
	return r.current
}

func (a *attempt) attach(body io.ReadCloser) {
	a.body, a.close = body, sync.OnceFunc(func() { body.Close() })
	context.AfterFunc(a.ctx, a.close)
}

func (r *resumer) Read(p []byte) (int, error) {
	for r.err == nil {
		if r.offset >= r.size {
			return 0, io.EOF
		}
		n, err := r.readOnce(p[:min(int64(len(p)), r.size-r.offset)])
		if r.offset += int64(n); n > 0 {
			r.fruitless = 0
		}
		if err != nil && r.offset < r.size {
			r.err = r.afterBreak(err)
		}
		if n > 0 || err == nil {
			return n, nil
		}
	}
	return 0, r.err
}

func (r *resumer) readOnce(p []byte) (n int, err error) {
	a := r.current
	if a == nil {
		a = r.begin()
	}
	// The clock runs only while we wait, so that a slow disk is not blamed on the sender.
	defer time.AfterFunc(stallTimeout, func() { a.cancel(errStalled) }).Stop()
	if err = a.ctx.Err(); err == nil && a.body == nil {
		var body io.ReadCloser
		if body, err = r.open(a.ctx, r.offset); err == nil {
			a.attach(body)
		}
	}
	if err == nil {
		n, err = a.body.Read(p)
	}
	if err != nil && a.ctx.Err() != nil {
		err = context.Cause(a.ctx)
	}
	return n, err
}

// afterBreak returns nil when it is time to try again.
func (r *resumer) afterBreak(err error) error {
	r.hangUp()
	if err == io.EOF && r.mayBeShorter { //nolint:errorlint // a wrapped EOF is a connection that broke
		return io.EOF
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if errors.Is(err, ErrNoPeer) || r.fruitless == maxFruitless {
		return err
	}
	wake.Sleep(r.ctx, time.Duration(r.fruitless)*retryPause)
	r.fruitless++
	return context.Cause(r.ctx)
}

func (r *resumer) hangUp() {
	if r.current != nil {
		r.current.cancel(nil)
		r.current.close()
		r.current = nil
	}
}

func (r *resumer) Close() error {
	r.hangUp()
	return nil
}
