package proxytest

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

// Patience only bounds a failing test.
const Patience = 30 * time.Second

// Stream is a TCP connection that a Node has greeted.
type Stream struct {
	Conn *net.TCPConn
	*bufio.Reader
	Node string
}

// Dial connects from an address, or from any if that is the zero value.
func Dial(from netip.Addr, to netip.AddrPort) (*Stream, error) {
	conn, err := new(net.Dialer).DialTCP(context.Background(), "tcp4", netip.AddrPortFrom(from, 0), to)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(2 * Patience))
	s := &Stream{Conn: conn, Reader: bufio.NewReader(conn)}
	if s.Node, err = s.ReadString('\n'); err != nil {
		conn.Close()
		return nil, err
	}
	s.Node = strings.TrimSpace(s.Node)
	return s, nil
}

// Open returns a connection that lasts until the test ends.
func Open(t *testing.T, to netip.AddrPort) *Stream {
	t.Helper()
	s, err := Dial(netip.Addr{}, to)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Conn.Close() })
	return s
}

// Echo sends a line and checks that it comes back.
func (s *Stream) Echo() error {
	if _, err := fmt.Fprintln(s.Conn, "ping"); err != nil {
		return err
	}
	line, err := s.ReadString('\n')
	if err == nil && line != "ping\n" {
		return fmt.Errorf("the echo is %q", line)
	}
	return err
}

// Answerers returns who answers a dozen connections, sorted, with "error" for a failure.
func Answerers(from netip.Addr, to netip.AddrPort) string {
	names := map[string]bool{}
	for range 12 {
		if s, err := Dial(from, to); err != nil {
			names["error"] = true
		} else {
			names[s.Node] = true
			s.Conn.Close()
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), " ")
}

// AwaitAnswerers waits until Answerers gives want.
func AwaitAnswerers(t *testing.T, to netip.AddrPort, want string) {
	t.Helper()
	Await(t, "the answerers at "+to.String(), want, func() string { return Answerers(netip.Addr{}, to) })
}

// Await waits until get returns want.
func Await[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for got := get(); got != want; got = get() {
		if time.Now().After(deadline) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Flow is a UDP client with one source port.
type Flow struct {
	t    *testing.T
	Conn *net.UDPConn
}

// NewFlow sends from an address, or from any if that is the zero value.
func NewFlow(t *testing.T, from netip.Addr, to netip.AddrPort) Flow {
	t.Helper()
	conn, err := new(net.Dialer).DialUDP(t.Context(), "udp4", netip.AddrPortFrom(from, 0), to)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return Flow{t, conn}
}

// Ask sends a datagram, checks that it comes back, and returns the node's name.
func (f Flow) Ask(payload string) string {
	f.t.Helper()
	if _, err := f.Conn.Write([]byte(payload)); err != nil {
		f.t.Fatal(err)
	}
	_ = f.Conn.SetReadDeadline(time.Now().Add(Patience))
	buffer := make([]byte, 64<<10)
	size, err := f.Conn.Read(buffer)
	name, echoed, _ := strings.Cut(string(buffer[:size]), " ")
	if err != nil || echoed != payload {
		f.t.Fatalf("sent %.20q (%d bytes), got %.20q (%d bytes), %v", payload, len(payload), echoed, len(echoed), err)
	}
	return name
}
