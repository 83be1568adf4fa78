package localproxy

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	maxDatagram = 64 << 10
	// A port may have this many sessions however many the others hold.
	guaranteedSessions = 16
)

type udpListener struct {
	socket *net.UDPConn
	route  atomic.Pointer[route]
	limits limits
	inAll  *atomic.Int64

	mu       sync.Mutex
	sessions map[netip.AddrPort]*session
	byUse    list.List // of *session, the longest idle first
	closed   bool
}

// session ties a client's address and port to a socket connected to one node.
type session struct {
	client, target netip.AddrPort
	node           *net.UDPConn

	// Guarded by the listener's mutex.
	place    *list.Element
	used     time.Time
	draining time.Time
}

func listenUDP(address netip.AddrPort, l limits, inAll *atomic.Int64) (listener, error) {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	return &udpListener{socket: socket, limits: l, inAll: inAll, sessions: map[netip.AddrPort]*session{}}, nil
}

func (l *udpListener) setRoute(r *route) {
	if l.route.Swap(r) == nil {
		go l.receive()
	}
}

func (l *udpListener) close() {
	l.socket.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, s := range l.sessions {
		l.end(s)
	}
}

func (l *udpListener) receive() {
	buffer := make([]byte, maxDatagram)
	for {
		n, client, err := l.socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		r := l.route.Load()
		if err != nil || !r.allows(client.Addr()) {
			continue
		}
		if s := l.sessionOf(client, r); s != nil {
			if _, err := s.node.Write(buffer[:n]); err != nil {
				l.abandon(s)
			}
		}
	}
}

func (l *udpListener) sessionOf(client netip.AddrPort, r *route) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.sessions[client]; s != nil {
		if l.mayStay(s, r) {
			l.touch(s)
			return s
		}
		l.end(s)
	}
	target, ok := r.pick(client.Addr(), nil)
	if !ok || l.closed {
		return nil
	}
	if held := len(l.sessions); held >= l.limits.udpPerPort || held >= guaranteedSessions && l.inAll.Load() >= l.limits.udpInAll {
		l.end(l.byUse.Front().Value.(*session))
	}
	node, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(target))
	if err != nil {
		return nil
	}
	s := &session{client: client, target: target, node: node, used: time.Now()}
	s.place, l.sessions[client] = l.byUse.PushBack(s), s
	l.inAll.Add(1)
	go l.answer(s)
	return s
}

// mayStay says whether a session keeps its node. A UDP flow need never end, so
// a removed node drains for a limited time.
func (l *udpListener) mayStay(s *session, r *route) bool {
	if s.target.Port() != r.nodePort {
		return false
	}
	i := slices.IndexFunc(r.backends, func(b backend) bool { return b.address == s.target.Addr() })
	if i >= 0 {
		s.draining = time.Time{}
		return r.backends[i].probe.health() != failing || slices.Contains(r.candidates(), s.target.Addr())
	}
	if s.draining.IsZero() {
		s.draining = time.Now()
	}
	return time.Since(s.draining) < l.limits.udpDrain
}

// answer relays the node's datagrams until the session is idle, evicted or refused.
func (l *udpListener) answer(s *session) {
	defer l.abandon(s)
	node, err := s.node.SyscallConn()
	if err != nil {
		return
	}
	for left := l.limits.udpIdle; left > 0; {
		_ = s.node.SetReadDeadline(time.Now().Add(left))
		err := readDatagram(node, func(datagram []byte) { _, _ = l.socket.WriteToUDPAddrPort(datagram, s.client) })
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		l.mu.Lock()
		if err == nil {
			l.touch(s)
		}
		left = l.limits.udpIdle - time.Since(s.used)
		l.mu.Unlock()
	}
}

var udpBuffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// readDatagram holds no buffer while it waits: thousands of idle sessions with
// one each would cost hundreds of megabytes.
func readDatagram(conn syscall.RawConn, deliver func([]byte)) (readErr error) {
	waitErr := conn.Read(func(fd uintptr) bool {
		buffer := udpBuffers.Get().(*[maxDatagram]byte)
		defer udpBuffers.Put(buffer)
		var n int
		if n, readErr = syscall.Read(int(fd), buffer[:]); readErr == nil {
			deliver(buffer[:n])
		}
		return !errors.Is(readErr, syscall.EAGAIN)
	})
	if waitErr != nil {
		return waitErr
	}
	return readErr
}

func (l *udpListener) abandon(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(s)
}

func (l *udpListener) touch(s *session) {
	s.used = time.Now()
	l.byUse.MoveToBack(s.place) // does nothing once the session has ended
}

func (l *udpListener) end(s *session) {
	if l.sessions[s.client] != s {
		return
	}
	delete(l.sessions, s.client)
	l.byUse.Remove(s.place)
	l.inAll.Add(-1)
	s.node.Close()
}
