package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/providers/providertest"
)

func TestLaws(t *testing.T) {
	t.Parallel()
	providertest.Run(t, newService("web"), func(t *testing.T) providertest.Cloud {
		r := newRig(t)
		return &faultyMachine{rig: r, directory: localproxy.NewDir(r.stateDir), everSaved: map[netip.AddrPort]bool{}}
	})
}

// faultyMachine is a real directory and a real proxy, behind calls that can fail.
type faultyMachine struct {
	*rig
	directory
	everSaved         map[netip.AddrPort]bool
	writes, untilFail int
	applied, struck   bool
}

func (m *faultyMachine) NewProvider(*testing.T) cloudprovider.LoadBalancer {
	b := m.unsupervised()
	b.dir, b.writer.dir = m, m
	return b
}

func (m *faultyMachine) Nodes() []*v1.Node { return m.nodes }
func (m *faultyMachine) Writes() int       { return m.writes }
func (m *faultyMachine) Settle()           {}

func (m *faultyMachine) Resources() (lines []string) {
	for _, lb := range m.entries() {
		for name, detail := range partsOf(&lb) {
			lines = append(lines, fmt.Sprint(lb.UID, " ", name, " ", detail))
		}
	}
	for address := range m.everSaved {
		conn, err := net.Dial("tcp4", address.String())
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) { // a port without backends resets
			lines = append(lines, "listening on "+address.String())
		}
	}
	slices.Sort(lines)
	return lines
}

func (m *faultyMachine) FailCall(n int, applied bool) func() bool {
	m.untilFail, m.applied, m.struck = n, applied, false
	return func() bool { m.untilFail = 0; return m.struck }
}

func (m *faultyMachine) call(do func() error) error {
	if m.untilFail--; m.untilFail != 0 {
		return do()
	}
	if m.struck = true; m.applied {
		_ = do()
	}
	return errors.New("injected fault")
}

func (m *faultyMachine) Load() (state localproxy.State, err error) {
	err = m.call(func() error { state, err = m.directory.Load(); return err })
	return state, err
}

func (m *faultyMachine) Save(state localproxy.State) error {
	m.writes++
	for _, lb := range state.LoadBalancers {
		m.everSaved[netip.AddrPortFrom(lb.Address, lb.Ports[0].Port)] = true
	}
	return m.call(func() error { return m.directory.Save(state) })
}

func (m *faultyMachine) Start(ctx context.Context) (report localproxy.Report, err error) {
	err = m.call(func() error { report, err = m.directory.Start(ctx); return err })
	return report, err
}

func (m *faultyMachine) Reload(ctx context.Context) (report localproxy.Report, err error) {
	err = m.call(func() error { report, err = m.directory.Reload(ctx); return err })
	return report, err
}
