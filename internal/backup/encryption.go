package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
)

const ageMagic = "age-encryption.org/"

// NewKey returns a private key as a file of age has it, and its public key.
func NewKey() (file, public string, err error) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return "", "", err
	}
	return fmt.Sprintf("# public key: %s\n%s\n", key.Recipient(), key), key.Recipient().String(), nil
}

// A Lock says for whom a file is encrypted. The zero Lock leaves it plain.
type Lock struct{ recipients []age.Recipient }

// LockTo returns a lock for public keys.
func LockTo(publicKeys []string) (lock Lock, err error) {
	for _, key := range publicKeys {
		parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(key)))
		if err != nil { // it is not quoted, since it may be a private key
			return lock, errors.New("a recipient is not a public key of age, which starts with age1; `hostler backup key FILE` makes one")
		}
		lock.recipients = append(lock.recipients, parsed...)
	}
	return lock, nil
}

// LockWith returns a lock for a passphrase.
func LockWith(passphrase string) (Lock, error) {
	recipient, err := age.NewScryptRecipient(passphrase)
	return Lock{[]age.Recipient{recipient}}, err
}

// Encrypts reports whether it is not the zero Lock.
func (l Lock) Encrypts() bool { return len(l.recipients) > 0 }

// Close encrypts a file's bytes.
func (l Lock) Close(plain []byte) ([]byte, error) {
	if !l.Encrypts() {
		return plain, nil
	}
	var out bytes.Buffer
	encrypting, err := age.Encrypt(&out, l.recipients...)
	if err != nil {
		return nil, err
	}
	_, err = encrypting.Write(plain)
	err = errors.Join(err, encrypting.Close())
	return out.Bytes(), err
}

// Keys is what may open an encrypted file.
type Keys struct {
	// Private is the content of a file of private keys, if there is one.
	Private string
	// Passphrase is called only for a file that needs one.
	Passphrase func() (string, error)
}

// asker is the identity that gets a passphrase when it meets a file for one.
type asker struct {
	ask   func() (string, error)
	asked bool
	err   error
}

func (a *asker) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) != 1 || stanzas[0].Type != "scrypt" {
		return nil, age.ErrIncorrectIdentity
	}
	var passphrase string
	a.asked = true
	if passphrase, a.err = a.ask(); a.err != nil {
		return nil, a.err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, err
	}
	identity.SetMaxWorkFactor(20) // ours is 18, and a damaged one must not take all memory
	return identity.Unwrap(stanzas)
}

// Read reads a whole file, which may be encrypted, and checks it.
func Read(from io.Reader, keys Keys) (File, error) {
	buffered := bufio.NewReader(from)
	start, err := buffered.Peek(len(ageMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return File{}, err
	}
	encrypted := string(start) == ageMagic
	if !encrypted && !bytes.HasPrefix(start, []byte(magic)) {
		return File{}, errNotBackup
	}
	data, err := io.ReadAll(io.LimitReader(buffered, int64(MaxSize)))
	if err == nil && encrypted {
		data, err = keys.open(data)
	}
	if err != nil {
		return File{}, err
	}
	file, err := Decode(data)
	file.Info.Encrypted = encrypted
	return file, err
}

func (k Keys) open(data []byte) ([]byte, error) {
	passphrase := &asker{ask: k.Passphrase}
	identities := []age.Identity{passphrase}
	if k.Private != "" {
		parsed, err := age.ParseIdentities(strings.NewReader(k.Private))
		if err != nil {
			return nil, errors.New("--identity holds no private key of age, which starts with AGE-SECRET-KEY-")
		}
		identities = append(identities, parsed...)
	}
	decrypted, err := age.Decrypt(bytes.NewReader(data), identities...)
	if err == nil {
		data, err = io.ReadAll(decrypted)
	}
	switch _, noMatch := errors.AsType[*age.NoIdentityMatchError](err); {
	case err == nil:
		return data, nil
	case passphrase.err != nil:
		return nil, passphrase.err
	case !noMatch:
		return nil, ErrDamaged
	case passphrase.asked:
		return nil, errors.New("the passphrase is wrong, or the start of the file is damaged")
	case k.Private == "":
		return nil, errors.New("it is encrypted to a public key; give the file of the private one with --identity")
	}
	return nil, errors.New("it is encrypted to another key than that in --identity, or its start is damaged")
}
