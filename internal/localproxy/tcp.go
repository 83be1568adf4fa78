package localproxy

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	dialTimeout      = 3 * time.Second
	maxDials         = 3
	acceptRetryDelay = 100 * time.Millisecond
	flushTimeout     = 5 * time.Second
	bulkBytes        = 16 << 10
)

type tcpListener struct {
	socket *net.TCPListener
	route  atomic.Pointer[route]
	open   context.Context
	cut    context.CancelFunc
}

func listenTCP(address netip.AddrPort) (listener, error) {
	socket, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	open, cut := context.WithCancel(context.Background())
	return &tcpListener{socket: socket, open: open, cut: cut}, nil
}

func (l *tcpListener) setRoute(r *route) {
	if l.route.Swap(r) == nil {
		go l.accept()
	}
}

// close also ends the port's connections. A removed backend's are left to finish.
func (l *tcpListener) close() {
	l.socket.Close()
	l.cut()
}

func (l *tcpListener) accept() {
	for {
		client, err := l.socket.AcceptTCP()
		switch {
		case err == nil:
			go l.serve(client)
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors, most likely
			log.Print(err)
			time.Sleep(acceptRetryDelay)
		}
	}
}

func (l *tcpListener) serve(client *net.TCPConn) {
	node := l.dial(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
	if node == nil {
		reset(client)
		return
	}
	defer context.AfterFunc(l.open, func() { reset(client); reset(node) })()
	join(client, node)
}

// dial returns nil if the client may not connect, or no backend takes it.
func (l *tcpListener) dial(client netip.Addr) *net.TCPConn {
	var refused []netip.Addr
	for range maxDials {
		r := l.route.Load()
		if !r.allows(client) {
			break
		}
		target, ok := r.pick(client, refused)
		if !ok {
			break
		}
		// Dialer.DialTCP binds first, and so runs out of local ports at a high rate.
		if node, err := net.DialTimeout("tcp4", target.String(), dialTimeout); err == nil {
			return node.(*net.TCPConn)
		}
		refused = append(refused, target.Addr())
	}
	return nil
}

// join carries both directions until both have ended. A clean end is passed on
// as a half-close and a broken one as a reset, so that a cut stream never looks whole.
func join(client, node *net.TCPConn) {
	var broken atomic.Bool
	forward := func(to, from *net.TCPConn) {
		if err := carry(to, from); err != nil {
			broken.Store(true)
			// The other direction delivers what has arrived already, and ends.
			_ = to.CloseRead()
			_ = to.SetReadDeadline(time.Now().Add(flushTimeout))
			_ = from.SetWriteDeadline(time.Now().Add(flushTimeout))
		} else if !broken.Load() {
			_ = to.CloseWrite()
		}
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { forward(node, client) })
	forward(client, node)
	upstream.Wait()
	if broken.Load() {
		reset(client)
		reset(node)
		return
	}
	client.Close()
	node.Close()
}

var tcpBuffers = sync.Pool{New: func() any { return new([bulkBytes]byte) }}

// carry turns to io.Copy, which splices on Linux, only once a stream proves to
// be bulky. Splicing holds a pipe even while idle: two more descriptors, and a
// share of the pipe memory that Linux allows a user.
func carry(to, from *net.TCPConn) error {
	buffer := tcpBuffers.Get().(*[bulkBytes]byte)
	defer tcpBuffers.Put(buffer)
	for n := 0; n < bulkBytes; {
		var err error
		if n, err = from.Read(buffer[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
	}
	_, err := io.Copy(to, from)
	return err
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}
