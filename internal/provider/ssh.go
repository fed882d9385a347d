package provider

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/excerpt"
)

// Binary is the running program, even if its file has been replaced since.
const Binary = "/proc/self/exe"

const (
	greetingTimeout = 15 * time.Second
	listedAtOnce    = 8
)

// An SSH makes machines of hosts that exist. Each keeps all that it has in Dir/NAME, which is also its mark.
type SSH struct {
	api.SSHProvider
	Dir string
}

// Check says which key cannot be used.
func (s SSH) Check() error {
	if _, err := ssh.ParsePrivateKey([]byte(s.Key)); err != nil {
		return fmt.Errorf("ssh.key: %w; give a private key with no passphrase", err)
	}
	for _, host := range s.Hosts {
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(host.HostKey)); err != nil {
			return fmt.Errorf("the host_key of %s: %w; give the line of one of its /etc/ssh/ssh_host_*_key.pub", host.Address, err)
		}
	}
	return nil
}

// claimScript refuses a host that is somebody's node already.
const claimScript = `for other in "$dir"/*/hostler /var/lib/hostler/node.json; do
	[ ! -e "$other" ] || { echo "the host is a node already, for it has $other" >&2; exit 1; }
done
`

// Create installs the binary on a host, and starts it.
func (s SSH) Create(ctx context.Context, o Order) error {
	binary, err := os.Open(Binary)
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUntouched)
	}
	defer binary.Close()
	c, err := s.connect(ctx, o.Host)
	if err == nil {
		defer c.close()
		_, err = c.script("check", script(claimScript, map[string]string{"dir": s.Dir}))
	}
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrUntouched)
	}
	if _, err = c.run("copy the binary to", `sh -ec 'umask 022; mkdir -p "$0"; cat >"$0/hostler"' `+quote(s.Dir+"/"+o.Name), binary); err == nil {
		_, err = c.script("start Hostler on", o.script(o.SSHKeys))
	}
	return err
}

// Delete stops a host's node, and removes all that Create has put there.
func (s SSH) Delete(ctx context.Context, name, host string) error {
	c, err := s.connect(ctx, host)
	if err != nil {
		return err
	}
	defer c.close()
	_, err = c.script("clear", script(leaveScript, map[string]string{"home": s.Dir + "/" + name, "name": name}))
	return err
}

// List returns the host of each name in Dir, for those hosts that answer.
func (s SSH) List(ctx context.Context) (map[string]string, error) {
	var mu sync.Mutex
	var visits errgroup.Group
	visits.SetLimit(listedAtOnce)
	found := map[string]string{}
	for _, host := range s.Hosts {
		visits.Go(func() error {
			c, err := s.connect(ctx, host.Address)
			if err != nil {
				return err
			}
			defer c.close()
			names, err := c.script("list", script(`[ ! -d "$dir" ] || ls "$dir"`+"\n", map[string]string{"dir": s.Dir}))
			mu.Lock()
			defer mu.Unlock()
			for name := range strings.Lines(names) {
				found[strings.TrimSpace(name)] = host.Address
			}
			return err
		})
	}
	err := visits.Wait()
	return found, err
}

// A connection runs commands as root on one host, until its context ends.
type connection struct {
	ctx        context.Context
	client     *ssh.Client
	host, sudo string
	close      func()
}

func (s SSH) connect(ctx context.Context, address string) (*connection, error) {
	config, err := s.configFor(address)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: greetingTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; check that sshd runs there, and that the servers can reach it", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	c := &connection{ctx: ctx, host: address, close: func() { stop(); _ = conn.Close() }}
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	secured, channels, requests, err := ssh.NewClientConn(conn, address, config)
	if err != nil {
		c.close()
		return nil, fmt.Errorf("cannot sign in as %s at %s: %w", s.User, address, err)
	}
	_ = conn.SetDeadline(time.Time{})
	if c.client = ssh.NewClient(secured, channels, requests); s.User != "root" {
		c.sudo = "sudo -n "
	}
	return c, nil
}

func (s SSH) configFor(address string) (*ssh.ClientConfig, error) {
	at := slices.IndexFunc(s.Hosts, func(host api.SSHHost) bool { return host.Address == address })
	if at < 0 {
		return nil, errors.New(address + " is not among the provider's hosts")
	}
	known, _, _, _, hostErr := ssh.ParseAuthorizedKey([]byte(s.Hosts[at].HostKey))
	signer, keyErr := ssh.ParsePrivateKey([]byte(s.Key))
	if err := cmp.Or(hostErr, keyErr); err != nil {
		return nil, err
	}
	// A host has keys of several kinds, and must be asked for the one that we know.
	algorithms := []string{known.Type()}
	if known.Type() == ssh.KeyAlgoRSA {
		algorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	return &ssh.ClientConfig{
		User: s.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyAlgorithms: algorithms,
		HostKeyCallback: func(_ string, _ net.Addr, shown ssh.PublicKey) error {
			if bytes.Equal(shown.Marshal(), known.Marshal()) {
				return nil
			}
			return fmt.Errorf("its host key is %s, and not the provider's %s; if the host has been set up again, correct its host_key", ssh.FingerprintSHA256(shown), ssh.FingerprintSHA256(known))
		},
	}, nil
}

// script keeps the text, which may hold a token, off the command line.
func (c *connection) script(purpose, text string) (string, error) {
	return c.run(purpose, "sh -s", strings.NewReader(text))
}

func (c *connection) run(purpose, command string, input io.Reader) (string, error) {
	printed, said := excerpt.Head(1<<20), excerpt.Tail(mostSaid)
	session, err := c.client.NewSession()
	if err == nil {
		session.Stdin, session.Stdout, session.Stderr = input, printed, said
		err = session.Run(c.sudo + command)
		_ = session.Close()
	}
	if err != nil {
		return "", fmt.Errorf("cannot %s %s: %w", purpose, c.host, withWords(cmp.Or(context.Cause(c.ctx), err), said))
	}
	return string(printed.Bytes()), nil
}
