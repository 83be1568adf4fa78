package aws

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ballast/ballast/internal/keylock"
)

// How old a shared look-up may be.
const (
	// fresh still shares a read that began while the caller was waiting.
	fresh  time.Duration = 0
	recent               = time.Minute
	aged                 = 10 * time.Minute
	anyAge               = 100 * 365 * 24 * time.Hour
)

// mutex is a lock whose wait ends with the context.
type mutex struct{ locks keylock.Locks[struct{}] }

func (m *mutex) lock(ctx context.Context) (unlock func(), err error) {
	return m.locks.Lock(ctx, struct{}{})
}

// shared is one look-up that serves all Services. Its value is replaced, never
// modified, so callers may keep it.
type shared[T any] struct {
	now     func() time.Time
	read    func(context.Context) (T, error)
	expired atomic.Bool

	mutex mutex
	value T
	asOf  time.Time
}

func newShared[T any](now func() time.Time, read func(context.Context) (T, error)) *shared[T] {
	s := &shared[T]{now: now, read: read}
	s.expire()
	return s
}

func (s *shared[T]) expire() { s.expired.Store(true) }

func (s *shared[T]) get(ctx context.Context, maxAge time.Duration) (value T, err error) {
	err = s.with(ctx, maxAge, func(current *T) error {
		value = *current
		return nil
	})
	return value, err
}

// with calls use, which may replace the value, while no one else reads or uses it.
func (s *shared[T]) with(ctx context.Context, maxAge time.Duration, use func(*T) error) error {
	oldest := s.now().Add(-maxAge)
	unlock, err := s.mutex.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if s.expired.Swap(false) || !s.asOf.After(oldest) {
		began := s.now()
		value, err := s.read(ctx)
		if err != nil {
			s.expire()
			return err
		}
		s.value, s.asOf = value, began
	}
	return use(&s.value)
}
