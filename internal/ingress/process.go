//go:build linux

package ingress

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Subcommand is the hidden first argument that makes the binary an ingress.
const Subcommand = "internal-ingress"

// The descriptors that the process starts with. It has a listener only for a port that its first Config names.
const (
	// configFD is a stream of Configs, each of which is answered with a byte once it is in force.
	configFD = 3 + iota
	// socketsFD takes a Target, and answers with a socket that is connecting to it.
	socketsFD
	httpFD
	httpsFD
)

const nobody = 65534

// longestRetirement ends the connections, such as WebSockets, that would keep the process of an earlier release for ever.
const longestRetirement = time.Hour

// Main gives up root inside an empty directory, and serves until the supervisor goes.
func Main(emptyDir string) error {
	configs, err := connOf(configFD)
	if err != nil {
		return fmt.Errorf("the ingress is started by the supervisor, not by hand: %w", err)
	}
	sockets, err := connOf(socketsFD)
	if err != nil {
		return err
	}
	if err := confine(emptyDir); err != nil {
		return fmt.Errorf("the ingress cannot give up its privileges: %w", err)
	}
	proxy := New((&socketSource{conn: sockets}).dial)
	door := &door{}
	for decoder, first := json.NewDecoder(configs), true; ; first = false {
		var config Config
		if err := decoder.Decode(&config); err != nil {
			return fmt.Errorf("the ingress has lost its supervisor: %w", err)
		}
		if proxy.Apply(config); first {
			err = errors.Join(serveOn(proxy, door, httpFD, config.Ports.HTTP), serveOn(proxy, door, httpsFD, config.Ports.HTTPS))
		}
		if config.Retire && !proxy.retired.Swap(true) {
			door.shut()
			go func() {
				door.awaitEmpty(longestRetirement)
				os.Exit(0)
			}()
		}
		if err == nil {
			_, err = configs.Write([]byte{0})
		}
		if err != nil {
			return err
		}
	}
}

func confine(emptyDir string) error {
	_ = os.WriteFile("/proc/self/comm", []byte("hostler-ingress"), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // it must go before the supervisor does
	return errors.Join(syscall.Chroot(emptyDir), syscall.Chdir("/"), syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

func serveOn(proxy *Proxy, door *door, fd uintptr, port int) error {
	if port == 0 {
		return nil
	}
	// Accepted connections inherit it. It ends those whose client takes no more of an answer.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(idleTimeout.Milliseconds()))
	file := os.NewFile(fd, "listener")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return err
	}
	listener = door.watch(listener)
	go func() {
		if err := proxy.Serve(listener, fd == httpsFD); !proxy.retired.Load() {
			fmt.Fprintln(os.Stderr, "the ingress cannot accept:", err)
			os.Exit(1)
		}
	}()
	return nil
}

// connOf takes over the descriptor of a Unix socket.
func connOf(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if local, ok := conn.(*net.UnixConn); ok || err != nil {
		return local, err
	}
	return nil, errors.Join(unix.ENOTSOCK, conn.Close())
}
