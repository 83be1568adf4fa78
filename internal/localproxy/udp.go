package localproxy

import (
	"container/list"
	"errors"
	"net"
	"net/netip"
	"os"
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
	socket    *net.UDPConn
	route     atomic.Pointer[route]
	receiving sync.WaitGroup
	limits    limits
	inAll     *atomic.Int64
	share     *share
	probes    *probes

	mu       sync.Mutex
	sessions map[netip.AddrPort]*session
	byUse    list.List // of *session, the longest idle first
	closed   bool
}

func (p *proxy) newUDPListener(b *balancer, socket *net.UDPConn) *udpListener {
	return &udpListener{
		socket: socket, limits: p.limits, inAll: &p.udpSessions, share: b.share, probes: p.probes,
		sessions: map[netip.AddrPort]*session{},
	}
}

func (l *udpListener) conn() syscall.Conn { return l.socket }

func (l *udpListener) setRoute(r *route) {
	if l.route.Swap(r) == nil {
		l.receiving.Go(l.receive)
	}
}

// retire first passes on the datagram in hand. Sessions that began too late to
// be handed over go on relaying answers until close.
func (l *udpListener) retire() {
	_ = l.socket.SetReadDeadline(time.Now())
	l.receiving.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sessions {
		if s.handedOver {
			l.end(s)
		}
	}
	if len(l.sessions) == 0 {
		l.socket.Close()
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
		if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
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
