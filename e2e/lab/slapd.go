//go:build linux

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Suffix ends every DN of a Slapd.
const Suffix = "dc=example,dc=com"

// A Slapd is Debian's OpenLDAP server, with a configuration and a database of its own.
type Slapd struct {
	*Process
	host *Host
	dir  string
	// Secure is its ldaps URL, and Plain the one for StartTLS. CA is the path of the authority of its certificate.
	Secure, Plain, CA string
}

// Like Active Directory, it takes a name with an empty password for an anonymous bind.
// Only cn=hostler may page past the stock limit of 500 entries, and it cannot see what is below an entry marked st=hidden.
const slapdConf = `include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile %[1]s/slapd.crt
TLSCertificateKeyFile %[1]s/slapd.key
allow bind_anon_dn
threads 4
database mdb
suffix %[2]s
rootdn cn=root,%[2]s
rootpw root
directory %[1]s
dbnosync
limits dn.exact=cn=hostler,%[2]s size.prtotal=unlimited
access to attrs=userPassword by anonymous auth
access to * by set="this/-*/st & [hidden]" none by users read
`

// StartSlapd starts a server on one of the host's addresses, with the entries of examples/directory.
func (h *Host) StartSlapd(address string) *Slapd {
	h.t.Helper()
	s := &Slapd{host: h, dir: h.t.TempDir(), Secure: "ldaps://" + address, Plain: "ldap://" + address}
	s.CA = filepath.Join(s.dir, "ca.crt")
	h.Shell(`cd "$1"; new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
		$new -subj /CN=ca -keyout ca.key -out ca.crt
		$new -subj /CN=slapd -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:"$2" -keyout slapd.key -out slapd.crt`, s.dir, address)
	Check(h.t, os.WriteFile(filepath.Join(s.dir, "slapd.conf"), fmt.Appendf(nil, slapdConf, s.dir, Suffix), 0o600))
	s.Start()
	for _, name := range []string{"company", "tenants"} {
		s.run("ldapadd", "-f", Source("examples/directory/"+name+".ldif")).Want(0)
	}
	return s
}

// Start starts the server again after Kill, and waits until it answers.
func (s *Slapd) Start() {
	t := s.host.t
	t.Helper()
	s.Process = Start(t, s.host.Command("/usr/sbin/slapd", "-d", "none", "-f", filepath.Join(s.dir, "slapd.conf"), "-h", s.Plain+" "+s.Secure))
	Eventually(t, func() error { return Unless(s.run("ldapwhoami").Status == 0, "slapd does not answer:\n%s", &s.Stderr) })
}

func (s *Slapd) run(program string, args ...string) Result {
	s.host.t.Helper()
	return Start(s.host.t, s.host.Command(program, append([]string{"-x", "-H", s.Plain, "-D", "cn=root," + Suffix, "-w", "root"}, args...)...)).Wait()
}

// Change applies LDIF, whose records are additions unless they say otherwise. In it, ~ stands for the Suffix.
func (s *Slapd) Change(ldif string) {
	s.host.t.Helper()
	s.run("ldapmodify", "-a", "-M", "-f", Write(s.host.t, "change.ldif", strings.ReplaceAll(ldif, "~", Suffix)+"\n")).Want(0)
}

// Set replaces an attribute's values.
func (s *Slapd) Set(dn, attribute string, values ...string) {
	s.host.t.Helper()
	ldif := fmt.Sprintf("dn: %s\nchangetype: modify\nreplace: %s", dn, attribute)
	for _, value := range values {
		ldif += "\n" + attribute + ": " + value
	}
	s.Change(ldif)
}

// Delete removes an entry and all below it.
func (s *Slapd) Delete(dn string) {
	s.host.t.Helper()
	s.run("ldapdelete", "-r", "-M", strings.ReplaceAll(dn, "~", Suffix)).Want(0)
}
