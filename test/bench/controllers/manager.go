//go:build bench

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"github.com/ballast/ballast/test/bench/fakecloud"
	"github.com/ballast/ballast/test/bench/probe"
)

type controller string

const (
	stock   controller = "stock"
	ballast controller = "ballast"
)

// A manager is idle once it has made no change and no write for quietWindow,
// and has used under idleShare of a core in that time.
const (
	quietWindow = 2 * time.Second
	idleShare   = 0.05
)

// manager is a process under test. Its CPU and memory are the kernel's figures.
type manager struct {
	command  *exec.Cmd
	proc     procfs.Proc
	started  time.Time
	url      string
	profiles string // the start of the profiles' paths, or ""
}

// startManager is the only place that sets flags, and they do not depend on who runs.
func (b *bench) startManager(who controller, cloud fakecloud.Settings) (*manager, error) {
	orders := probe.Orders{Stock: who == stock, Cloud: cloud, Profile: b.profile}
	encoded, _ := json.Marshal(orders) // numbers and booleans cannot fail
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	inherited, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer inherited.Close()
	log, err := os.Create(filepath.Join(b.out, string(who)+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	m := &manager{url: "http://" + listener.Addr().String(), started: time.Now(), command: exec.Command(b.program,
		"--kubeconfig="+b.Kubeconfig, "--cloud-provider="+fakecloud.Name, "--controllers=service-lb-controller",
		"--leader-elect=false", "--secure-port=0", fmt.Sprint("--concurrent-service-syncs=", b.Workers),
		fmt.Sprint("--kube-api-qps=", b.QPS), fmt.Sprint("--kube-api-burst=", b.QPS),
	)}
	if b.profile {
		m.profiles = filepath.Join(b.out, fmt.Sprintf("%s-%d-%d-", who, b.size.Services, b.size.Nodes))
	}
	m.command.Env = []string{probe.OrdersVariable + "=" + string(encoded)}
	m.command.Stdout, m.command.Stderr, m.command.ExtraFiles = log, log, []*os.File{inherited}
	if err := m.command.Start(); err != nil {
		return nil, err
	}
	if m.proc, err = procfs.NewProc(m.command.Process.Pid); err != nil {
		m.kill()
		return nil, err
	}
	return m, nil
}

func (m *manager) kill() {
	_ = m.command.Process.Kill()
	_ = m.command.Wait() // it can only report the kill
}

func (m *manager) get(path string) ([]byte, error) {
	response, err := (&http.Client{Timeout: time.Minute}).Get(m.url + path)
	if err != nil {
		return nil, fmt.Errorf("the manager does not answer; its log is beside the results: %w", err)
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func ask[T any](m *manager, path string) (answer T, err error) {
	body, err := m.get(path)
	if err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(body, &answer)
}

// reading is a manager's totals at one moment.
type reading struct {
	probe.Activity
	at                   time.Time
	cpu                  float64
	residentMiB, peakMiB float64
}

func (m *manager) read() (reading, error) {
	activity, askErr := ask[probe.Activity](m, probe.ActivityPath)
	stat, statErr := m.proc.Stat()
	status, statusErr := m.proc.NewStatus()
	return reading{
		Activity: activity, at: time.Now(), cpu: stat.CPUTime(),
		residentMiB: float64(status.VmRSS) / (1 << 20), peakMiB: float64(status.VmHWM) / (1 << 20),
	}, errors.Join(askErr, statErr, statusErr)
}

// await returns the first reading that satisfies done, or the last with an error.
func (m *manager) await(ctx context.Context, what string, done func(reading) bool) (now reading, err error) {
	err = until(ctx, what, func() (finished bool, err error) {
		now, err = m.read()
		return err == nil && done(now), err
	})
	return now, err
}

// awaitQuiet waits out a window with no change, no write and at most that share of a core.
func (m *manager) awaitQuiet(ctx context.Context, share float64) (reading, error) {
	var since reading
	return m.await(ctx, "the manager to be idle", func(now reading) bool {
		if since.at.IsZero() || now.Changes != since.Changes || now.APIWrites != since.APIWrites || now.cpu-since.cpu > share*quietWindow.Seconds() {
			since = now
		}
		return now.at.Sub(since.at) >= quietWindow
	})
}

// saveProfiles covers the time since it was last called.
func (m *manager) saveProfiles(phase string) error {
	if m.profiles == "" {
		return nil
	}
	for _, path := range []string{probe.CPUProfilePath, probe.HeapProfilePath} {
		profile, err := m.get(path)
		if err != nil {
			return err
		}
		if err := os.WriteFile(m.profiles+phase+"."+path[1:]+".pprof", profile, 0o644); err != nil {
			return err
		}
	}
	return nil
}
