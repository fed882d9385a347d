//go:build linux

package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// The formats of a drive.
const (
	FormatQcow2 = "qcow2"
	FormatRaw   = "raw"
	FormatISO   = "iso"
)

const (
	sectorSize = 512
	// An ISO's descriptors follow an area that is free for a partition table.
	isoSector, isoStart = 2048, 16 * 2048
	// headSize is enough of a file to tell its format.
	headSize = isoStart + isoSector
)

var errUnknown = errors.New("it is not a tar archive, nor a disk of a known format; " +
	"give an OCI or Docker archive, a root directory or its tar, a qcow2 disk, an ISO, or a raw disk with an MBR or a GPT")

// A diskFile is a file that may hold anything. No other program is given it before it has passed here.
type diskFile struct{ *io.SectionReader }

// at returns so many bytes, with zeros for those that the file lacks.
func (f diskFile) at(offset, length int64) ([]byte, error) {
	content := make([]byte, length)
	if _, err := f.ReadAt(content, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return content, nil
}

// reaches says that the file is truncated unless it holds a part of itself.
func (f diskFile) reaches(part string, offset, length uint64) error {
	if size := uint64(f.Size()); offset > size || length > size-offset {
		return fmt.Errorf("it is truncated: %s ends at byte %d, and the file has %d; download or copy it again", part, max(offset, offset+length), size)
	}
	return nil
}

func hasAt(content []byte, offset int, magic string) bool {
	return len(content) >= offset && bytes.HasPrefix(content[offset:], []byte(magic))
}

// formatOf goes by the start of a file. It returns "" if that says nothing, and an error for a disk that must be converted.
func formatOf(head []byte) (string, error) {
	switch {
	case hasAt(head, 0, "QFI\xfb"):
		return FormatQcow2, nil
	case hasAt(head, 0, "KDMV"), hasAt(head, 0, "COWD"), hasAt(head, 0, "# Disk DescriptorFile"):
		return "", mustConvert("VMDK", "vmdk")
	case hasAt(head, 0, "vhdxfile"):
		return "", mustConvert("VHDX", "vhdx")
	case hasAt(head, 0, vhdMagic):
		return "", mustConvert("VHD", "vpc")
	case hasAt(head, 64, "\x7f\x10\xda\xbe"):
		return "", mustConvert("VDI", "vdi")
	case hasAt(head, isoStart+1, "CD001"):
		return FormatISO, nil
	case hasAt(head, sectorSize-2, "\x55\xaa"), hasAt(head, sectorSize, gptMagic), hasAt(head, 4096, gptMagic):
		return FormatRaw, nil
	}
	return "", nil
}

const vhdMagic, gptMagic = "conectix", "EFI PART"

func mustConvert(kind, qemuName string) error {
	return fmt.Errorf("it is a %s disk; convert it with `qemu-img convert -f %s -O qcow2 FILE disk.qcow2`", kind, qemuName)
}

var (
	htmlPattern     = regexp.MustCompile(`(?i)<!doctype html|<html|<head|<body|<title|<h1`)
	documentPattern = regexp.MustCompile(`^\x{feff}?\s*(?:(<[!?a-zA-Z])|\{\s*["}]|\[\s*[{"\]])`)
)

// refuseDocument knows what servers send in place of a file.
func refuseDocument(head []byte) error {
	kind := "a JSON document"
	switch match := documentPattern.FindSubmatch(head); {
	case match == nil:
		return nil
	case match[1] != nil && htmlPattern.Match(head):
		kind = "an HTML page"
	case match[1] != nil:
		kind = "an XML document"
	}
	return fmt.Errorf("it is %s, not an image; a server may have sent an error or a login page in its place (it begins %.60q)",
		kind, bytes.TrimSpace(bytes.TrimRight(head, "\x00")))
}

// inspect returns the format of a whole disk that needs no other file, and the size that a guest sees.
// It returns errUnknown for what could only be a raw disk without a partition table.
func (f diskFile) inspect() (format string, size int64, err error) {
	head, err := f.at(0, headSize)
	if err == nil {
		format, err = formatOf(head)
	}
	switch size = f.Size(); {
	case err != nil:
	case format == FormatQcow2:
		size, err = f.inspectQcow2()
	case format == FormatISO:
		err = f.checkISO()
	case format == FormatRaw:
		err = errors.Join(f.refuseFixedVHD(), f.checkPartitions(head))
	default:
		if err = errors.Join(f.refuseFixedVHD(), refuseDocument(head)); err == nil {
			err = errUnknown
		}
	}
	return format, size, err
}

// refuseFixedVHD looks at the end, for the rest of such a file is a raw disk.
func (f diskFile) refuseFixedVHD() error {
	tail, err := f.at(max(f.Size()-sectorSize, 0), sectorSize)
	if hasAt(tail, 0, vhdMagic) {
		return mustConvert("VHD", "vpc")
	}
	return err
}

func (f diskFile) checkISO() error {
	const primary, mostDescriptors = 1, 64
	for i := range int64(mostDescriptors) {
		offset := isoStart + i*isoSector
		if err := f.reaches("a volume descriptor", uint64(offset), isoSector); err != nil {
			return err
		}
		descriptor, err := f.at(offset, isoSector)
		if err != nil {
			return err
		}
		if descriptor[0] == primary && hasAt(descriptor, 1, "CD001") {
			return f.reaches("the ISO's volume", 0, uint64(binary.LittleEndian.Uint32(descriptor[80:]))*uint64(binary.LittleEndian.Uint16(descriptor[128:])))
		}
	}
	return errors.New("it is a damaged ISO: it has no primary volume descriptor")
}

func (f diskFile) checkPartitions(head []byte) error {
	for _, sector := range []int{sectorSize, 4096} {
		if hasAt(head, sector, gptMagic) {
			return f.checkGPT(head[sector:], uint64(sector))
		}
	}
	const tableStart, entrySize, protective = 446, 16, 0xee
	var first error
	for i := range 4 {
		entry := head[tableStart+i*entrySize:]
		if entry[0]&0x7f != 0 {
			return nil // a boot sector's code, and no table
		}
		start, sectors := uint64(binary.LittleEndian.Uint32(entry[8:])), uint64(binary.LittleEndian.Uint32(entry[12:]))
		switch kind := entry[4]; {
		case first != nil, kind == 0:
		case kind == protective: // its own size need not be true
			first = f.reaches("the GPT", sectorSize, 33*sectorSize)
		default:
			first = f.reaches(fmt.Sprintf("partition %d", i+1), start*sectorSize, sectors*sectorSize)
		}
	}
	return first
}

func (f diskFile) checkGPT(header []byte, sector uint64) error {
	const leastEntry, mostTable, mostSectors = 128, 1 << 20, 1 << 48
	le := binary.LittleEndian
	offsetOf := func(field []byte) uint64 { return min(le.Uint64(field), mostSectors) * sector }
	count, entrySize := uint64(le.Uint32(header[80:])), uint64(le.Uint32(header[84:]))
	if err := f.reaches("the GPT", sector, sector); err != nil {
		return err
	}
	if entrySize < leastEntry || count*entrySize > mostTable {
		return fmt.Errorf("its GPT is damaged: it claims %d entries of %d bytes", count, entrySize)
	}
	table, err := f.at(int64(offsetOf(header[72:])), int64(count*entrySize))
	for i := uint64(0); i < count && err == nil; i++ {
		if entry := table[i*entrySize:]; !bytes.Equal(entry[:16], zeros[:16]) {
			err = f.reaches(fmt.Sprintf("partition %d", i+1), offsetOf(entry[40:]), sector)
		}
	}
	if err != nil {
		return err
	}
	return f.reaches("the GPT's second copy", offsetOf(header[32:]), sector)
}
