package localproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// The files of a state directory.
const (
	StateFile     = "state.json"
	PIDFile       = "proxy.pid"
	stateLockFile = "state.lock"
	proxyLockFile = "proxy.lock"
	controlFile   = "proxy.json"
	logFile       = "proxy.log"
)

const retryDelay = 5 * time.Millisecond

// Dir is a state directory, which need not exist. It is safe for concurrent use.
type Dir struct {
	path string

	mu sync.Mutex
	// The file is read afresh every time, but decoded only when it differs.
	lastData  []byte
	lastState State
}

// NewDir touches nothing.
func NewDir(path string) *Dir { return &Dir{path: path} }

// Load returns the state in stateDir, which is empty if there is no file.
func Load(stateDir string) (State, error) { return NewDir(stateDir).Load() }

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

// Load needs no lock, since the file is only ever replaced whole.
func (d *Dir) Load() (State, error) {
	path := d.file(StateFile)
	data, err := readAtMost(path, maxStateBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	} else if err != nil {
		return State{}, fmt.Errorf("reading the state file: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lastData != nil && bytes.Equal(data, d.lastData) {
		return d.lastState, nil
	}
	state, err := decodeState(data)
	if errors.Is(err, errNewerState) {
		return State{}, fmt.Errorf("state file %s %w; upgrade, or set another state-dir", path, err)
	} else if err != nil {
		return State{}, fmt.Errorf("state file %s is corrupt: %w; repair it, or delete it and restart the controller", path, err)
	}
	d.lastData, d.lastState = data, state
	return state, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Lock makes the directory if need be, and keeps other writers out of it.
func (d *Dir) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return nil, fmt.Errorf("making the state directory: %w; set state-dir to a writable one", err)
	}
	lock := flock.New(d.file(stateLockFile))
	if _, err := lock.TryLockContext(ctx, retryDelay); err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("another controller holds %s: %w", lock.Path(), err)
		}
		return nil, fmt.Errorf("locking the state directory: %w; set state-dir to a writable one", err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Save replaces the state file. The caller holds the lock, and has loaded the
// file under it.
func (d *Dir) Save(state State) error {
	data, err := encodeState(state)
	if err == nil {
		err = d.replace(StateFile, data)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", d.file(StateFile), err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastData, d.lastState = data, state
	return nil
}

// replace writes a file atomically. It must have one writer at a time.
func (d *Dir) replace(name string, data []byte) error {
	d.removeLeftovers(name)
	err := renameio.WriteFile(d.file(name), data, 0o600, renameio.WithTempDir(d.path))
	if cause := errors.Unwrap(err); cause != nil {
		return cause // without the temporary file's name, which differs each time
	}
	return err
}

// removeLeftovers removes the temporary files of writers that were killed,
// which renameio names ".NAME" followed by digits.
func (d *Dir) removeLeftovers(name string) {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if strings.TrimRight(entry.Name(), "0123456789") == "."+name {
			_ = os.Remove(d.file(entry.Name()))
		}
	}
}
