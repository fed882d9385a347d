//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Realm is the realm of every KDC.
const Realm = "LAB.TEST"

// A KDC is Debian's krb5kdc, with a configuration and a database of its own.
type KDC struct {
	*Process
	host *Host
	dir  string
	// Address is where it listens, by TCP and UDP, and Config is the path of a krb5.conf for its clients.
	Address, Config string
}

// The lab has no DNS, so a host's name is taken as it is given.
const krb5Conf = `[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
%[1]s = {
  kdc = %[2]s
}
`

const kdcConf = `[realms]
%[1]s = {
  kdc_listen = %[2]s
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
  max_life = 10h
  max_renewable_life = 7d
  default_principal_flags = +preauth
}
[logging]
default = STDERR
`

// StartKDC starts a KDC with no users, on port 88 of one of the host's addresses.
func (h *Host) StartKDC(address string) *KDC {
	h.t.Helper()
	k := &KDC{host: h, dir: h.t.TempDir(), Address: address + ":88"}
	k.Config = Write(h.t, "krb5.conf", fmt.Sprintf(krb5Conf, Realm, k.Address))
	Check(h.t, os.WriteFile(filepath.Join(k.dir, "kdc.conf"), fmt.Appendf(nil, kdcConf, Realm, k.Address, k.dir), 0o600))
	k.Run("", "/usr/sbin/kdb5_util", "create", "-s", "-P", "master").Want(0)
	k.Start()
	return k
}

// Start starts the KDC again after Kill, and waits until it listens.
func (k *KDC) Start() {
	k.host.t.Helper()
	k.Process = Start(k.host.t, k.command("", "/usr/sbin/krb5kdc", "-n"))
	k.Stderr.Await(k.host.t, "commencing operation")
}

// Env returns the variables with which a Kerberos client uses this KDC and a ticket cache.
func (k *KDC) Env(cache string) []string {
	return []string{"KRB5_CONFIG=" + k.Config, "KRB5CCNAME=FILE:" + cache}
}

func (k *KDC) command(cache, name string, args ...string) *exec.Cmd {
	command := k.host.Command(name, args...)
	command.Env = append(append(os.Environ(), "KRB5_KDC_PROFILE="+filepath.Join(k.dir, "kdc.conf")), k.Env(cache)...)
	return command
}

// Run runs one of MIT's programs on the KDC's host, with a ticket cache.
func (k *KDC) Run(cache, name string, args ...string) Result {
	k.host.t.Helper()
	return Start(k.host.t, k.command(cache, name, args...)).Wait()
}

// Admin runs one command of kadmin.local, which must succeed.
func (k *KDC) Admin(args ...string) {
	k.host.t.Helper()
	k.Run("", "/usr/sbin/kadmin.local", append([]string{"-p", "root/admin"}, args...)...).Want(0)
}

// Add adds a principal with a random key, and returns the path of its keytab. The options are those of kadmin's addprinc.
func (k *KDC) Add(principal string, options ...string) (keytab string) {
	k.host.t.Helper()
	keytab = k.keytab(principal)
	k.Admin(append(append([]string{"addprinc", "-randkey"}, options...), principal)...)
	k.Admin("ktadd", "-norandkey", "-k", keytab, principal)
	return keytab
}

func (k *KDC) keytab(principal string) string {
	return filepath.Join(k.dir, strings.ReplaceAll(principal, "/", "_")+".keytab")
}

// Kinit returns the path of a new cache with a ticket of a principal that was added. The flags are those of kinit.
func (k *KDC) Kinit(principal string, flags ...string) (cache string) {
	k.host.t.Helper()
	cache = filepath.Join(k.host.t.TempDir(), "krb5cc")
	k.Run(cache, "kinit", append(flags, "-k", "-t", k.keytab(principal), principal)...).Want(0)
	return cache
}
