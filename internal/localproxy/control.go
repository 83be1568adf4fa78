package localproxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"
)

// ErrNotRunning says that the directory has no proxy.
var ErrNotRunning = errors.New("the proxy is not running")

// Report is the proxy's account of its last look at the state file.
type Report struct {
	// StateError is set if the file was refused, and the last good one is served.
	StateError string `json:"stateError,omitempty"`
	// Failures holds the load balancers that are not served as written, by UID.
	Failures map[string]Failure `json:"failures,omitempty"`
}

// Failure is why a port could not be bound.
type Failure struct {
	Message    string `json:"message"`
	NeedsAdmin bool   `json:"needsAdmin,omitempty"`
}

// control says how to reach the proxy. It listens on loopback TCP, because a
// Unix socket's path may be only about 100 bytes long; the token, in a file
// that only its user can read, stands in for the socket's permissions.
type control struct {
	Address string `json:"address"`
	Token   string `json:"token"`
}

const (
	statusPath = "/status"
	reloadPath = "/reload"
	stopPath   = "/stop"

	stopTimeout = 20 * time.Second
)

// directClient ignores HTTP_PROXY and redirects, and holds no connection open.
var directClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Status asks the proxy how it fares, and changes nothing.
func (d *Dir) Status(ctx context.Context) (Report, error) { return d.call(ctx, statusPath) }

// Reload returns once the proxy has applied the state file.
func (d *Dir) Reload(ctx context.Context) (Report, error) { return d.call(ctx, reloadPath) }

// Stop ends the proxy of stateDir, if there is one, and waits for it. A running
// controller would start another.
func Stop(stateDir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for d := NewDir(stateDir); ; time.Sleep(retryDelay) {
		if _, err := d.call(ctx, stopPath); errors.Is(err, ErrNotRunning) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// call keeps trying for as long as a process holds the proxy's lock: that one
// is about to answer, or to exit.
func (d *Dir) call(ctx context.Context, path string) (Report, error) {
	for ; ctx.Err() == nil; time.Sleep(retryDelay) {
		if running, err := d.Running(); err != nil {
			return Report{}, err
		} else if !running {
			return Report{}, ErrNotRunning
		}
		if report, err := d.callOnce(ctx, path); err == nil {
			return report, nil
		}
	}
	return Report{}, fmt.Errorf("the proxy does not answer (%w); if that lasts, kill the process in %s", ctx.Err(), d.file(PIDFile))
}

func (d *Dir) callOnce(ctx context.Context, path string) (report Report, err error) {
	proxy, err := d.readControl()
	if err != nil {
		return report, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+proxy.Address+path, nil)
	if err != nil {
		return report, err
	}
	request.Header.Set("Authorization", proxy.Token)
	response, err := directClient.Do(request)
	if err != nil {
		return report, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return report, errors.New(response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&report)
	return report, err
}

func (d *Dir) readControl() (proxy control, err error) {
	data, err := os.ReadFile(d.file(controlFile))
	if err == nil {
		err = json.Unmarshal(data, &proxy)
	}
	return proxy, err
}

func (d *Dir) writeControl(proxy control) error {
	data, err := json.Marshal(proxy)
	if err != nil {
		return err
	}
	return d.replace(controlFile, data)
}
