//go:build bench

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// loopbackEnv keeps the cloud SDKs off the network. A cloud's own variables override it.
var loopbackEnv = []string{
	"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
	"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	"AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_ENDPOINT_URL_STS=http://127.0.0.1:1", "GCE_METADATA_HOST=127.0.0.1:1",
}

// daemon is the real cloud-controller-manager, with one of its own providers.
type daemon struct {
	ended chan struct{}
	// pids holds the daemon's ID, and its proxy's once that runs.
	pids       []int
	securePort int
	kill       func() error
}

func (r *providerRun) startDaemon() (*daemon, error) {
	config := filepath.Join(r.dir, "cloud.conf")
	if err := os.WriteFile(config, []byte(r.cloud.config), 0o600); err != nil {
		return nil, err
	}
	d := &daemon{ended: make(chan struct{})}
	if r.profile {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		d.securePort = listener.Addr().(*net.TCPAddr).Port
		listener.Close()
	}
	command := exec.Command(r.daemonProgram,
		"--kubeconfig="+r.Kubeconfig, "--cloud-provider="+r.cloud.provider, "--cloud-config="+config, "--controllers=service-lb-controller",
		"--leader-elect=false", "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", d.securePort),
		"--authorization-always-allow-paths=/debug/pprof/profile", fmt.Sprint("--concurrent-service-syncs=", r.Workers),
		fmt.Sprint("--kube-api-qps=", r.QPS), fmt.Sprint("--kube-api-burst=", r.QPS),
		// Drift checks run by the clock, and are no part of a node change.
		"--lb-verify-period=0", "--lb-node-settle=100ms",
	)
	log, err := os.Create(filepath.Join(r.out, fmt.Sprintf("%s-%d.log", r.workload.name, r.size.Services)))
	if err != nil {
		return nil, err
	}
	// Hiding the file's type makes exec use a pipe, so the log does not count as the daemon's file writes.
	output := struct{ io.Writer }{log}
	command.Env, command.Stdout, command.Stderr = slices.Concat(loopbackEnv, r.cloud.env), output, output
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	go func() {
		defer close(d.ended)
		defer log.Close()
		_ = command.Wait() // usage reports an early end
	}()
	d.pids, d.kill = []int{command.Process.Pid}, func() error {
		_ = command.Process.Kill() // it fails only if the daemon has ended
		<-d.ended
		return nil
	}
	return d, nil
}

// usage returns the CPU time so far, and the bytes written to files on a disk.
func (d *daemon) usage() (cpu time.Duration, fileBytes int64, err error) {
	select {
	case <-d.ended:
		return 0, 0, errors.New("the daemon has ended; its log is beside the results")
	default:
	}
	for _, pid := range d.pids {
		// This is the clock of clock_getcpuclockid(3). The times in /proc come in steps of 10 ms, which is too coarse.
		var spent unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &spent); err != nil {
			return 0, 0, fmt.Errorf("reading the CPU time of process %d: %w", pid, err)
		}
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return 0, 0, err
		}
		counters, err := proc.IO()
		if err != nil {
			return 0, 0, err
		}
		cpu, fileBytes = cpu+time.Duration(spent.Nano()), fileBytes+int64(counters.WriteBytes)
	}
	return cpu, fileBytes, nil
}

// saveProfile records the daemon's next 20 seconds.
func (d *daemon) saveProfile(ctx context.Context, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d/debug/pprof/profile?seconds=20", d.securePort), nil)
	if err != nil {
		return err
	}
	// The daemon makes its own certificate as it starts.
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("asking for a profile: %s", response.Status)
	}
	profile, err := io.ReadAll(response.Body)
	return errors.Join(err, os.WriteFile(path, profile, 0o644))
}
