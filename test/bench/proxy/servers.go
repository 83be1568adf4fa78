//go:build bench

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ballast/ballast/internal/localproxy"
)

// contender is a way to reach the backend. Each has an address of its own.
type contender int

const (
	direct contender = iota
	haproxy
	haproxySplicing
	ballast
	contenders
)

const (
	bulkPort   = 30001
	echoPort   = 30002
	healthPort = 10256
)

func (c contender) address() netip.Addr { return netip.AddrFrom4([4]byte{127, 208, 0, byte(1 + c)}) }

func (c contender) at(port uint16) string { return netip.AddrPortFrom(c.address(), port).String() }

func startBackend() error {
	health, err := net.Listen("tcp4", direct.at(healthPort))
	if err != nil {
		return err
	}
	go func() { _ = http.Serve(health, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	return errors.Join(serve(bulkPort, sendForEver), serve(echoPort, echo))
}

func serve(port uint16, handle func(net.Conn)) error {
	listener, err := net.Listen("tcp4", direct.at(port))
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return nil
}

func sendForEver(conn net.Conn) {
	chunk := make([]byte, chunkBytes)
	for {
		if _, err := conn.Write(chunk); err != nil {
			return
		}
	}
}

func echo(conn net.Conn) {
	message := make([]byte, messageBytes)
	for n, err := conn.Read(message); err == nil; n, err = conn.Read(message) {
		_, _ = conn.Write(message[:n])
	}
}

func startBallast(ctx context.Context, stateDir string) error {
	dir := localproxy.NewDir(stateDir)
	err := dir.Save(localproxy.State{LoadBalancers: []localproxy.LoadBalancer{{
		UID:     "bench",
		Address: ballast.address(),
		Ports: []localproxy.Port{
			{Protocol: localproxy.TCP, Port: bulkPort, NodePort: bulkPort},
			{Protocol: localproxy.TCP, Port: echoPort, NodePort: echoPort},
		},
		HealthCheckPort: healthPort,
		Backends:        []localproxy.Backend{{Node: "backend", Address: direct.address()}},
	}}})
	if err != nil {
		return err
	}
	report, err := dir.Start(ctx)
	if failure, failed := report.Failures["bench"]; failed {
		return errors.New(failure.Message)
	}
	return err
}

func haproxyVersion() (string, error) {
	banner, err := exec.Command("haproxy", "-v").Output()
	if err != nil {
		return "", fmt.Errorf("%w; install haproxy and put it on PATH (Debian's is in /usr/sbin)", err)
	}
	words := strings.Fields(string(banner))
	return strings.Join(words[:min(3, len(words))], " "), nil
}

// haproxyConfig keeps haproxy's defaults, which include a thread for each core.
func haproxyConfig() string {
	config := "global\n maxconn 1000\ndefaults\n mode tcp\n timeout connect 3s\n timeout client 1m\n timeout server 1m\n"
	for c, options := range map[contender]string{haproxy: "", haproxySplicing: " option splice-auto\n"} {
		for _, port := range []uint16{bulkPort, echoPort} {
			config += fmt.Sprintf("listen l%d-%d\n bind %s\n%s server backend %s\n", c, port, c.at(port), options, direct.at(port))
		}
	}
	return config
}

func startHAProxy(dir string) (stop func(), err error) {
	config := filepath.Join(dir, "haproxy.cfg")
	if err := os.WriteFile(config, []byte(haproxyConfig()), 0o600); err != nil {
		return nil, err
	}
	process := exec.Command("haproxy", "-db", "-f", config)
	process.Stderr = os.Stderr
	if err := process.Start(); err != nil {
		return nil, err
	}
	stop = func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = oneExchange(haproxy); err == nil {
			return stop, nil
		}
	}
	stop()
	return nil, fmt.Errorf("haproxy does not answer: %w", err)
}
