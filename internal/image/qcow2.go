//go:build linux

package image

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// A qcow2Header is laid out as in QEMU's docs/interop/qcow2.rst.
type qcow2Header struct {
	Magic, Version   uint32
	BackingOffset    uint64
	BackingSize      uint32
	ClusterBits      uint32
	Size             uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	Snapshots        uint32
	SnapshotsOffset  uint64
	// Version 2 lacks the rest.
	Incompatible, Compatible, Autoclear uint64
	RefcountOrder, Length               uint32
}

// The incompatible features.
const (
	qcow2Dirty = 1 << iota
	qcow2Corrupt
	qcow2DataFile
	qcow2Compression
	qcow2Subclusters
	qcow2Known = qcow2Dirty | qcow2Corrupt | qcow2DataFile | qcow2Compression | qcow2Subclusters
)

const (
	qcow2OldLength = 72
	// qcow2Offset picks a place in the file from a table's entry.
	qcow2Offset = 0x00ff_ffff_ffff_fe00
	// qcow2MostTable is QEMU's limit on a top-level table.
	qcow2MostTable = 32 << 20
	flattenAdvice  = "make one file of it with `qemu-img convert -O qcow2 FILE whole.qcow2`"
)

var errDataFile = errors.New("it is a qcow2 disk that names an external data file, which would be read from the node; " + flattenAdvice)

type qcow2File struct {
	diskFile
	header  qcow2Header
	cluster uint64
}

func damagedQcow2(what string) error { return errors.New("it is a damaged qcow2 disk: " + what) }

// inspectQcow2 returns the size that a guest sees.
func (f diskFile) inspectQcow2() (int64, error) {
	q := qcow2File{diskFile: f}
	for _, step := range []func() error{q.readHeader, q.checkExtensions, q.checkClusters, q.checkRefcounts} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return int64(q.header.Size), nil
}

func (q *qcow2File) readHeader() error {
	h := &q.header
	content, err := q.at(0, int64(binary.Size(h)))
	if err = cmp.Or(err, q.reaches("the qcow2 header", 0, uint64(len(content)))); err == nil {
		err = binary.Read(bytes.NewReader(content), binary.BigEndian, h)
	}
	if h.Version == 2 {
		h.Incompatible, h.Length = 0, qcow2OldLength
	}
	switch {
	case err != nil:
		return err
	case h.Version != 2 && h.Version != 3:
		return fmt.Errorf("it is a qcow disk of version %d, not qcow2; convert it with `qemu-img convert -O qcow2 FILE disk.qcow2`", h.Version)
	case h.BackingOffset != 0:
		name, _ := q.at(int64(min(h.BackingOffset, uint64(q.Size()))), int64(min(h.BackingSize, 200)))
		return fmt.Errorf("it is a qcow2 disk that names a backing file (%q), which would be read from the node; %s", name, flattenAdvice)
	case h.Incompatible&qcow2DataFile != 0:
		return errDataFile
	case h.Encryption != 0:
		return errors.New("it is an encrypted qcow2 disk; make a plain copy with `qemu-img convert`")
	case h.Incompatible&qcow2Corrupt != 0:
		return errors.New("it is a qcow2 disk that is marked corrupt; repair it with `qemu-img check -r all FILE`")
	case h.Incompatible&^qcow2Known != 0:
		return fmt.Errorf("it is a qcow2 disk with features that Hostler does not know (%#x); make a plain copy with `qemu-img convert`", h.Incompatible&^qcow2Known)
	case h.ClusterBits < 9 || h.ClusterBits > 21, h.Length < qcow2OldLength, h.Size == 0:
		return damagedQcow2("its header makes no sense")
	}
	q.cluster = 1 << h.ClusterBits
	return nil
}

func (q *qcow2File) checkExtensions() error {
	const dataFileName = 0x44415441
	first, err := q.at(0, int64(q.cluster))
	for at := uint64(q.header.Length); err == nil && at+8 <= q.cluster; {
		switch binary.BigEndian.Uint32(first[at:]) {
		case 0:
			return nil
		case dataFileName:
			return errDataFile
		}
		at += 8 + (uint64(binary.BigEndian.Uint32(first[at+4:]))+7)&^7
	}
	return err
}

func (q *qcow2File) table(name string, offset, length uint64) ([]byte, error) {
	if length > qcow2MostTable {
		return nil, damagedQcow2(name + " is too large")
	}
	if err := q.reaches(name, offset, length); err != nil {
		return nil, err
	}
	return q.at(int64(offset), int64(length))
}

// checkClusters follows the tables to all that a guest can read. QEMU would give zeros for what is past the end.
func (q *qcow2File) checkClusters() error {
	h, entrySize := q.header, uint64(8)
	if h.Incompatible&qcow2Subclusters != 0 {
		entrySize = 16
	}
	l1, err := q.table("the L1 table", h.L1Offset, uint64(h.L1Entries)*8)
	if err != nil {
		return err
	}
	span := q.cluster / entrySize * q.cluster
	if h.Size > uint64(h.L1Entries)*span {
		return damagedQcow2("its L1 table is too small for its size")
	}
	// Entries that all name one table would make a small file take hours.
	seen := map[uint64]bool{}
	for guest := uint64(0); guest < h.Size; guest += span {
		offset := binary.BigEndian.Uint64(l1[guest/span*8:]) & qcow2Offset
		if offset == 0 {
			continue
		}
		if seen[offset] || offset%q.cluster != 0 {
			return damagedQcow2("its L2 tables overlap")
		}
		seen[offset] = true
		l2, err := q.table("an L2 table", offset, q.cluster)
		for at := guest; err == nil && len(l2) > 0 && at < h.Size; at, l2 = at+q.cluster, l2[entrySize:] {
			start, length := q.extent(l2[:entrySize], h.Size-at)
			err = q.reaches("a cluster of data", start, length)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// extent returns the least that the file must hold for an L2 entry, of whose cluster a guest sees at most so much.
func (q *qcow2File) extent(entry []byte, visible uint64) (offset, length uint64) {
	const readsAsZeros, compressed = 1, 1 << 62
	value := binary.BigEndian.Uint64(entry)
	switch {
	case value&compressed != 0: // it ends somewhere in its last sector
		offsetBits := 62 - (q.header.ClusterBits - 8)
		offset = value & (1<<offsetBits - 1)
		return offset &^ (sectorSize - 1), (value&(compressed-1))>>offsetBits*sectorSize + 1
	case len(entry) > 8:
		length = uint64(bits.Len32(binary.BigEndian.Uint32(entry[12:]))) * q.cluster / 32
	case value&readsAsZeros == 0:
		length = q.cluster
	}
	if offset = value & qcow2Offset; offset == 0 || length == 0 {
		return 0, 0
	}
	return offset, min(length, visible)
}

func (q *qcow2File) checkRefcounts() error {
	table, err := q.table("the refcount table", q.header.RefcountOffset, uint64(q.header.RefcountClusters)*q.cluster)
	for ; err == nil && len(table) > 0; table = table[8:] {
		if offset := binary.BigEndian.Uint64(table) &^ (sectorSize - 1); offset != 0 {
			err = q.reaches("a refcount block", offset, q.cluster)
		}
	}
	if err == nil && q.header.Snapshots > 0 {
		const leastEntry = 40
		err = q.reaches("the table of snapshots", q.header.SnapshotsOffset, uint64(q.header.Snapshots)*leastEntry)
	}
	return err
}
