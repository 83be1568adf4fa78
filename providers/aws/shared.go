package aws

import (
	"context"
	"sync"
	"time"
)

// How old a shared look-up may be.
const (
	// fresh still shares a read that began while the caller was waiting.
	fresh  time.Duration = 0
	recent               = time.Minute
	aged                 = 10 * time.Minute
	anyAge               = 100 * 365 * 24 * time.Hour
)

// slowRead is how long one read can make others wait.
const slowRead = time.Second

// readQueue lets one caller read at a time, so that those behind it can use its
// answer. A slow read loses its place, so a request that AWS never answers
// delays only its own caller.
type readQueue struct {
	mu    sync.Mutex
	began time.Time
	// done is nil while nobody reads.
	done chan struct{}
}

func (q *readQueue) wait(ctx context.Context) (leave func(), err error) {
	for {
		q.mu.Lock()
		done, left := q.done, slowRead-time.Since(q.began)
		if done == nil || left <= 0 {
			done = make(chan struct{})
			q.done, q.began = done, time.Now()
			q.mu.Unlock()
			return func() { q.leave(done) }, nil
		}
		q.mu.Unlock()
		select {
		case <-done:
		case <-time.After(left):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (q *readQueue) leave(done chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.done == done {
		q.done = nil
	}
	close(done)
}

// shared is one look-up that serves all Services. Its value is replaced, never
// modified, so callers may keep it.
type shared[T any] struct {
	now  func() time.Time
	read func(context.Context) (T, error)
	// amend, if set, corrects the answer of the numbered read while mu is held.
	amend func(answer T, read int)
	queue readQueue

	// mu is never held across a call to AWS.
	mu    sync.Mutex
	value T
	asOf  time.Time
	// Reads are numbered from 1 as they begin. The value is from valueRead, and
	// those up to expiredRead are out of date.
	lastRead, valueRead, expiredRead int
}

func newShared[T any](now func() time.Time, read func(context.Context) (T, error)) *shared[T] {
	return &shared[T]{now: now, read: read}
}

func (s *shared[T]) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *shared[T]) expire() { s.locked(func() { s.expiredRead = s.lastRead }) }

// latest returns the value however old it is, without a call.
func (s *shared[T]) latest() (value T) {
	s.locked(func() { value = s.value })
	return value
}

func (s *shared[T]) get(ctx context.Context, maxAge time.Duration) (value T, err error) {
	oldest, lastBefore := s.now().Add(-maxAge), 0
	s.locked(func() { lastBefore = s.lastRead })
	isUsable := func() (usable bool) {
		s.locked(func() {
			value, usable = s.value, s.valueRead > s.expiredRead && (s.valueRead > lastBefore || s.asOf.After(oldest))
		})
		return usable
	}
	if isUsable() {
		return value, nil
	}
	leave, err := s.queue.wait(ctx)
	if err != nil {
		return value, err
	}
	defer leave()
	if isUsable() {
		return value, nil
	}
	return s.refresh(ctx)
}

func (s *shared[T]) refresh(ctx context.Context) (value T, err error) {
	began, number := s.now(), 0
	s.locked(func() {
		s.lastRead++
		number = s.lastRead
	})
	answer, err := s.read(ctx)
	if err != nil {
		return value, err
	}
	s.locked(func() {
		if number > s.valueRead {
			if s.amend != nil {
				s.amend(answer, number)
			}
			s.value, s.asOf, s.valueRead = answer, began, number
		}
		value = s.value
	})
	return value, nil
}
