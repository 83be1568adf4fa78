package localproxy

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	watchInterval = time.Second
	maxLogBytes   = 8 << 20
)

// RunIfAsked returns at once, unless Start made this process: then it is the
// proxy until it is stopped, and exits.
func RunIfAsked() {
	if len(os.Args) != 2 || os.Args[0] != processName {
		return
	}
	if err := run(NewDir(os.Args[1])); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// process keeps a proxy in step with the state file.
type process struct {
	dir *Dir

	mu      sync.Mutex
	proxy   *proxy
	state   State
	report  Report
	read    fs.FileInfo // the state file as it was before the last read; nil if absent
	stopped bool
}

func run(dir *Dir) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// The lock stays a bare descriptor, which only the exit closes.
	var lock syscall.Stat_t
	if err := syscall.Fstat(lockFD, &lock); err != nil {
		return fmt.Errorf("inheriting the lock: %w", err)
	}
	listener, err := net.FileListener(os.NewFile(controlFD, "control"))
	if err != nil {
		return fmt.Errorf("inheriting the control socket: %w", err)
	}
	self, err := dir.readControl()
	if err != nil {
		return err
	}
	if err := os.WriteFile(dir.file(PIDFile), fmt.Appendln(nil, os.Getpid()), 0o600); err != nil {
		return err
	}
	log.Printf("started as process %d", os.Getpid())
	p := &process{dir: dir, proxy: newProxy(defaultLimits())}
	defer p.close()
	p.reload()
	server := &http.Server{Handler: p.handler(self.Token, stop), ReadHeaderTimeout: time.Minute}
	go func() { log.Fatal(server.Serve(listener)) }()
	p.watch(ctx, self, lock)
	return nil
}

func (p *process) watch(ctx context.Context, self control, lock syscall.Stat_t) {
	for tick := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			_ = os.Remove(p.dir.file(PIDFile))
			log.Print("stopped")
			return
		case <-tick:
		}
		if p.lost(lock) {
			log.Print("stopping: the state directory or its proxy.lock was deleted")
			return
		}
		if found, _ := p.dir.readControl(); found != self {
			_ = p.dir.writeControl(self) // tried again at the next tick
		}
		if p.stale() {
			p.reload()
		}
		if info, err := os.Stderr.Stat(); err == nil && info.Size() > maxLogBytes {
			_ = os.Stderr.Truncate(0)
		}
	}
}

// lost says that nobody can find this proxy any more, so that it would hold
// its ports against its successor for ever.
func (p *process) lost(lock syscall.Stat_t) bool {
	var now syscall.Stat_t
	err := syscall.Stat(p.dir.file(proxyLockFile), &now)
	return errors.Is(err, fs.ErrNotExist) || err == nil && now.Ino != lock.Ino
}

func (p *process) stale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.report.StateError != "" || len(p.report.Failures) > 0 {
		return true
	}
	now, _ := os.Stat(p.dir.file(StateFile))
	if now == nil || p.read == nil {
		return now != p.read
	}
	return !os.SameFile(now, p.read) || now.Size() != p.read.Size() || !now.ModTime().Equal(p.read.ModTime())
}

func (p *process) reload() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	var report Report
	p.read, _ = os.Stat(p.dir.file(StateFile))
	if state, err := p.dir.Load(); err != nil {
		report.StateError = err.Error()
	} else {
		p.state = state
	}
	report.Failures = p.proxy.apply(p.state)
	logNews(p.report, report)
	p.report = report
}

func logNews(old, now Report) {
	if now.StateError != "" && now.StateError != old.StateError {
		log.Printf("serving the last good state: %s", now.StateError)
	}
	for uid, failure := range now.Failures {
		if failure != old.Failures[uid] {
			log.Print(failure.Message)
		}
	}
}

// close frees the ports before the exit frees the lock.
func (p *process) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.proxy.apply(State{})
}

func (p *process) handler(token string, stop func()) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(token)) != 1 {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		switch r.URL.Path {
		case reloadPath:
			p.reload()
		case stopPath:
			stop()
		case statusPath:
		default:
			w.WriteHeader(http.StatusNotFound)
			return
		}
		p.mu.Lock()
		report, stopped := p.report, p.stopped
		p.mu.Unlock()
		if stopped {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(report)
	}
}
