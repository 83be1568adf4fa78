package localproxy

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/ballast/ballast/internal/localproxy/proxytest"
)

const mountsVariable = "BALLAST_TEST_MAY_MOUNT"

// rerunWithOwnMounts runs the test in a process that may mount a small disk.
func rerunWithOwnMounts(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), mountsVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		t.Fatalf("%v\n%s", err, output)
	} else if err != nil || strings.Contains(string(output), "--- SKIP") {
		t.Skipf("this machine allows no mount in a user namespace: %v\n%s", err, output)
	}
}

func TestProxyRestartsOnADiskThatTakesNoWrite(t *testing.T) {
	if os.Getenv(mountsVariable) == "" {
		rerunWithOwnMounts(t)
		return
	}
	fillDisk := func(t *testing.T, dir *Dir) {
		if err := os.WriteFile(dir.file("filler"), make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}
	makeReadOnly := func(t *testing.T, dir *Dir) {
		must(t, syscall.Mount("", dir.path, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	}
	for name, c := range map[string]struct {
		spoil                    func(*testing.T, *Dir)
		lastPortTaken, pidIsKept bool
	}{
		"full":      {spoil: fillDisk, pidIsKept: true},
		"read-only": {spoil: makeReadOnly},
		"read-only, and the last control port is taken": {spoil: makeReadOnly, lastPortTaken: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, dir := newSerialRig(t), NewDir(t.TempDir())
			if err := syscall.Mount("tmpfs", dir.path, "tmpfs", 0, "size=256k"); err != nil {
				t.Skip(err)
			}
			t.Cleanup(func() { must(t, syscall.Unmount(dir.path, syscall.MNT_DETACH)) })
			t.Cleanup(func() {
				_, _ = dir.call(context.Background(), stopPath, request{}, stopTimeout)
				proxytest.Await(t, "running", false, func() bool { running, _ := dir.Running(); return running })
			})
			r.lb.Backends = backendsOn(r.nodes[:1])
			must(t, dir.Save(State{[]LoadBalancer{r.lb}}))
			must(t, os.WriteFile(dir.file(stateLockFile), nil, 0o600))
			_, err := dir.Start(t.Context())
			must(t, err)
			dead := pidOf(t, dir)
			must(t, syscall.Kill(dead, syscall.SIGKILL))
			proxytest.Await(t, "the proxy is gone", true, func() bool { return syscall.Kill(dead, 0) != nil })

			c.spoil(t, dir)
			caller := NewDir(dir.path) // another controller's
			if c.lastPortTaken {
				last, err := dir.readControl()
				must(t, err)
				proxytest.Listen(t, netip.MustParseAddrPort(last.Address))
				caller = dir
			}
			unlock, err := dir.Lock(t.Context()) // as a sync that changes nothing does
			must(t, err)
			defer unlock()
			_, err = dir.Apply(t.Context(), nil, true)
			must(t, err)
			must(t, proxytest.Open(t, r.front).Echo())
			r.flow().Ask("x")
			_, err = caller.Status(t.Context())
			if must(t, err); c.pidIsKept && syscall.Kill(pidOf(t, dir), 0) != nil {
				t.Errorf("the PID file has %d, and the dead process was %d", pidOf(t, dir), dead)
			}
		})
	}
}
