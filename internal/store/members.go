package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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

// AddMember adds a learner, unless it has been added and has not started yet.
func (e *Etcd) AddMember(ctx context.Context, name, address string) error {
	for _, member := range e.members() {
		switch {
		case member.Name == name:
			return fmt.Errorf("%s has been a server, and has lost its state; run `hostler node rm %[1]s`, and join again", name)
		case addressOf(member) == address && member.Name != "":
			return fmt.Errorf("the server %s has the address %s; choose another with --advertise or --listen", member.Name, address)
		case addressOf(member) == address:
			return nil
		}
	}
	if e.member == nil {
		return nil
	}
	_, err := e.client.MemberAddAsLearner(ctx, []string{peerURL(address)})
	return err
}

// TendMembers follows servers to their addresses, given by name, and promotes the learners that have caught up. It reports whether there is more to do.
func (e *Etcd) TendMembers(ctx context.Context, addresses map[string]string) (unfinished bool) {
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
