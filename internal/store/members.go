package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/hostler/hostler/internal/link"
)

// Embedded reports whether the servers are etcd's members. If not, the methods below have nothing to do.
func (e *Etcd) Embedded() bool { return e.member != nil }

func (e *Etcd) members() []*membership.Member {
	if e.member == nil {
		return nil
	}
	return e.member.Cluster().Members()
}

func addressOf(member *membership.Member) string {
	return strings.TrimPrefix(member.PeerURLs[0], "https://")
}

// Members lists the embedded members, as this one knows them.
func (e *Etcd) Members() (all []link.Member) {
	for _, member := range e.members() {
		all = append(all, link.Member{Name: member.Name, Address: addressOf(member), Learner: member.IsLearner})
	}
	return all
}

// Voters returns the addresses of the members that count for a quorum. With an external etcd there are none.
func (e *Etcd) Voters() (addresses []string) {
	for _, member := range e.Members() {
		if !member.Learner {
			addresses = append(addresses, member.Address)
		}
	}
	return addresses
}

// CheckMember says why a server could not be added.
func (e *Etcd) CheckMember(name, address string) error {
	for _, member := range e.members() {
		switch {
		case member.Name == name:
			return fmt.Errorf("the name %s is already in use by a server; choose another with --name, or run `hostler node rm %[1]s` if that one is gone or has lost its state", name)
		case addressOf(member) == address && member.Name != "":
			return fmt.Errorf("the server %s has the address %s; run `hostler node rm %[1]s` if it is gone, or choose another with --listen", member.Name, address)
		}
	}
	return nil
}

// AddMember adds a learner that CheckMember has passed, unless it has been added already.
func (e *Etcd) AddMember(ctx context.Context, address string) error {
	if e.member == nil || slices.ContainsFunc(e.members(), func(member *membership.Member) bool { return addressOf(member) == address }) {
		return nil
	}
	_, err := e.client.MemberAddAsLearner(ctx, []string{peerURL(address)})
	return err
}

// TendMembers follows servers to their addresses, given by name, and promotes the learners that have caught up. It reports whether there is more to do.
func (e *Etcd) TendMembers(ctx context.Context, addresses map[string]string) (unfinished bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, member := range e.members() {
		var err error
		if address := addresses[member.Name]; address != "" && address != addressOf(member) {
			_, err = e.client.MemberUpdate(ctx, uint64(member.ID), []string{peerURL(address)})
		} else if address != "" && member.IsLearner {
			_, err = e.client.MemberPromote(ctx, uint64(member.ID))
		}
		unfinished = unfinished || err != nil || member.Name == ""
	}
	return unfinished
}

// PassLead has another member lead raft, if this one does. It is chosen by chance, since any may be down, or as unfit as this one.
func (e *Etcd) PassLead(ctx context.Context) {
	others := slices.DeleteFunc(e.members(), func(member *membership.Member) bool { return member.IsLearner || member.ID == e.member.MemberID() })
	if len(others) > 0 && e.Leader().Self {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = e.member.MoveLeader(ctx, uint64(e.member.MemberID()), uint64(others[rand.N(len(others))].ID))
	}
}

// ErrHandedOver says that the leader has passed its lead on, and the new one must be asked.
var ErrHandedOver = errors.New("the leader has handed over")

// RemoveMember removes a server's member, if the named servers that answer are a quorum without it.
func (e *Etcd) RemoveMember(ctx context.Context, name, address string, answering []string) error {
	var leaving, heir *membership.Member
	voters, present := 0, 0
	for _, member := range e.members() {
		if member.Name == name || member.Name == "" && addressOf(member) == address {
			leaving = member
		} else if !member.IsLearner {
			if voters++; slices.Contains(answering, member.Name) {
				present, heir = present+1, member
			}
		}
	}
	switch {
	case leaving == nil:
		return nil
	case !leaving.IsLearner && 2*present <= voters:
		return fmt.Errorf("without %s, only %d of %d servers would answer, which is no quorum; bring the others back or remove them first", name, present, voters)
	case leaving.ID == e.member.MemberID():
		_ = e.member.MoveLeader(ctx, uint64(leaving.ID), uint64(heir.ID)) // it ends our term, and so ctx
		return ErrHandedOver
	}
	_, err := e.client.MemberRemove(ctx, uint64(leaving.ID))
	return err
}
