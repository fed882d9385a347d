//go:build linux

package ingress

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// answerTimeout is how long the process may take to put a config in force.
const answerTimeout = 10 * time.Second

// A Child is an ingress process as the supervisor sees it.
type Child struct {
	// PID is for the caller to reap.
	PID int

	configs, sockets *net.UnixConn
	allowed          atomic.Pointer[map[Target]bool]
	providing        sync.WaitGroup
}

// Start starts a process that serves on the listeners, of which either may be nil, once it has been sent a config.
func Start(emptyDir string, http, https *os.File) (*Child, error) {
	if err := os.MkdirAll(emptyDir, 0o555); err != nil {
		return nil, err
	}
	c := &Child{}
	c.allowed.Store(&map[Target]bool{})
	var theirConfigs, theirSockets *os.File
	var err error
	if c.configs, theirConfigs, err = socketPair(unix.SOCK_STREAM); err != nil {
		return nil, err
	}
	defer theirConfigs.Close()
	if c.sockets, theirSockets, err = socketPair(unix.SOCK_SEQPACKET); err != nil {
		return nil, errors.Join(err, c.configs.Close())
	}
	defer theirSockets.Close()
	files := []uintptr{0, 1, 2, configFD: theirConfigs.Fd(), socketsFD: theirSockets.Fd(), httpFD: http.Fd(), httpsFD: https.Fd()}
	if c.PID, err = syscall.ForkExec("/proc/self/exe", []string{"hostler", Subcommand, emptyDir}, &syscall.ProcAttr{
		Dir: "/", Files: files, Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC},
	}); err != nil {
		c.Close()
		return nil, fmt.Errorf("start the ingress: %w", err)
	}
	c.Resume()
	return c, nil
}

// Adopt goes on with a process, given the descriptors that Pause has returned and the config that it has.
func Adopt(pid, configs, sockets int, config Config) (*Child, error) {
	c := &Child{PID: pid}
	c.allowed.Store(new(targetsOf(config)))
	var configsErr, socketsErr error
	c.configs, configsErr = connOf(configs)
	c.sockets, socketsErr = connOf(sockets)
	if err := errors.Join(configsErr, socketsErr); err != nil {
		return nil, err
	}
	c.Resume()
	return c, nil
}

// Pause returns the supervisor's ends, once every question that has been read from them is answered.
func (c *Child) Pause() (configs, sockets *net.UnixConn) {
	_ = c.sockets.SetReadDeadline(time.Now())
	_ = c.sockets.SetWriteDeadline(time.Now().Add(time.Second))
	c.providing.Wait()
	return c.configs, c.sockets
}

// Resume answers the process's questions.
func (c *Child) Resume() {
	_ = c.sockets.SetDeadline(time.Time{})
	c.providing.Go(func() { provideSockets(c.sockets, func(target Target) bool { return (*c.allowed.Load())[target] }) })
}

func targetsOf(config Config) map[Target]bool {
	targets := map[Target]bool{}
	for _, route := range config.Routes {
		for _, target := range route.Targets {
			targets[target] = true
		}
	}
	return targets
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if ours, err = connOf(fds[0]); err != nil {
		return nil, nil, errors.Join(err, unix.Close(fds[1]))
	}
	return ours, os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Send returns once a config is in force. After an error the process is of no more use.
func (c *Child) Send(config Config) error {
	targets := targetsOf(config)
	either := maps.Clone(*c.allowed.Load())
	maps.Copy(either, targets)
	c.allowed.Store(&either)
	defer c.allowed.Store(&targets)
	_ = c.configs.SetDeadline(time.Now().Add(answerTimeout))
	err := json.NewEncoder(c.configs).Encode(config)
	if err == nil {
		_, err = c.configs.Read(make([]byte, 1))
	}
	if err != nil {
		return fmt.Errorf("the ingress did not take its routes: %w", err)
	}
	return nil
}

// Close releases the supervisor's ends.
func (c *Child) Close() { _, _ = c.configs.Close(), c.sockets.Close() }
