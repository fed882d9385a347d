package ticket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// What is asked for. The KDC grants less as its policy says.
const (
	wantedLife     = 24 * time.Hour
	wantedRenewals = 365 * 24 * time.Hour
)

// ErrUnreachable marks a failure that says nothing of the ticket or the keytab.
var ErrUnreachable = errors.New("no KDC answers")

// ErrWrongKey marks a failure that a KDC counts towards locking the account.
var ErrWrongKey = errors.New("its key is not the principal's present one")

// KDCs is the addresses of one realm's servers, as HOST:PORT. No other is ever dialled, whatever a ticket or an answer names.
type KDCs []string

func (k KDCs) config(realm string) *config.Config {
	c := config.New()
	c.Realms = []config.Realm{{Realm: realm, KDC: slices.Clone(k)}} // the library shuffles them
	d := &c.LibDefaults
	d.DefaultRealm, d.DNSLookupKDC, d.DNSLookupRealm, d.UDPPreferenceLimit = realm, false, false, 1 // which means TCP
	d.Forwardable, d.NoAddresses, d.TicketLifetime, d.KDCDefaultOptions = true, true, wantedLife, types.NewKrbFlags()
	d.DefaultTGSEnctypeIDs = keyTypes
	return c
}

// Login gets a ticket with a keytab. It is not renewable, so a copy is of use only until it expires.
func (k KDCs) Login(keytab Keytab) (t Ticket, err error) {
	realm := Realm(keytab.Principal)
	c := k.config(realm)
	c.LibDefaults.DefaultTktEnctypeIDs = keytab.keyTypes()
	// Active Directory does not take the library's offer of FAST.
	session := client.NewWithKeytab(strings.Join(nameOf(keytab.Principal), "/"), realm, keytab.keys, c, client.DisablePAFXFAST(true))
	err = guarded(func() error {
		request, err := messages.NewASReqForTGT(realm, c, session.Credentials.CName())
		if err != nil {
			return err
		}
		reply, err := session.ASExchange(realm, request, 0)
		if err == nil {
			t, err = ticketIn(keytab.Principal, reply.KDCRepFields)
		}
		return err
	})
	return t, k.explain("keytab", keytab.Principal, err)
}

// Renew trades a ticket for a new one, which proves it genuine. That lasts longer only if the old one is renewable.
func (k KDCs) Renew(old Ticket) (Ticket, error) { return k.trade(old, old.Final().After(old.Expires)) }

// Derive gets a ticket that ends with the given one, and cannot be renewed.
func (k KDCs) Derive(from Ticket) (Ticket, error) { return k.trade(from, false) }

func (k KDCs) trade(old Ticket, renewable bool) (t Ticket, err error) {
	realm := Realm(old.Principal)
	c := k.config(realm)
	if renewable {
		c.LibDefaults.RenewLifetime = wantedRenewals
	}
	c.LibDefaults.TicketLifetime = wantedRenewals // a ticket that lasts for days is not to be cut short
	session := client.NewWithPassword(strings.Join(nameOf(old.Principal), "/"), realm, "", c)
	err = guarded(func() error {
		var granting messages.Ticket
		if granting.Unmarshal(old.encoded) != nil {
			return errDamaged
		}
		service := types.PrincipalName{NameType: serviceName, NameString: []string{"krbtgt", realm}}
		_, reply, err := session.TGSREQGenerateAndExchange(service, realm, granting, types.EncryptionKey{KeyType: int32(old.keyType), KeyValue: old.key}, renewable)
		if err == nil {
			t, err = ticketIn(old.Principal, reply.KDCRepFields)
		}
		return err
	})
	return t, k.explain("ticket", old.Principal, err)
}

func ticketIn(principal string, reply messages.KDCRepFields) (Ticket, error) {
	part := reply.DecryptedEncPart
	encoded, err := reply.Ticket.Marshal()
	if err == nil && !part.EndTime.After(time.Now()) {
		err = errors.New("the ticket that came has already expired; check the clocks of the leader and the KDC")
	}
	return Ticket{
		Principal: principal, Expires: part.EndTime.UTC(), authenticated: part.AuthTime, starts: part.StartTime, renewUntil: part.RenewTill.UTC(),
		flags: binary.BigEndian.Uint32(slices.Concat(part.Flags.Bytes, make([]byte, 4))), keyType: uint16(part.Key.KeyType), key: part.Key.KeyValue, encoded: encoded,
	}, err
}

var errDamaged = errors.New("it is damaged")

// guarded keeps a panic of the library, which trusts the lengths of keys and messages, from ending the server.
func guarded(do func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errDamaged
		}
	}()
	return do()
}

var errorNumber = regexp.MustCompile(`^\(\d+\) `)

// explain goes by the text, because the library's errors do not wrap their causes.
func (k KDCs) explain(what, principal string, err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if strings.Contains(text, "KDC_ERR_PREAUTH_FAILED") {
		return fmt.Errorf("the KDC refuses the %s of %s: %w; export a new keytab", what, principal, ErrWrongKey)
	}
	if _, refusal, refused := strings.Cut(text, "KRB Error: "); refused {
		return fmt.Errorf("the KDC refuses the %s of %s: %.300s", what, principal, errorNumber.ReplaceAllString(refusal, ""))
	}
	cause := text[strings.LastIndex(text, ": ")+1:]
	if failure, ok := errors.AsType[krberror.Krberror](err); ok && failure.RootCause == krberror.NetworkingError {
		return fmt.Errorf("%w for %s at %s:%.200s", ErrUnreachable, Realm(principal), strings.Join(k, ", "), cause)
	}
	return fmt.Errorf("the %s of %s does not work: %.300s", what, principal, strings.TrimSpace(cause))
}
