//go:build linux

package vm

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// An extent heads a part of a file on its way. One with no length ends the file, and its offset is the size.
type extent struct{ Offset, Length int64 }

// sendFile sends all but a file's holes.
func sendFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer := make([]byte, 256<<10)
	size, err := eachExtent(file, func(offset, length int64) error {
		err := binary.Write(to, binary.BigEndian, extent{offset, length})
		if err == nil {
			_, err = io.CopyBuffer(to, io.NewSectionReader(file, offset, length), buffer)
		}
		return err
	})
	if err != nil {
		return err
	}
	return binary.Write(to, binary.BigEndian, extent{Offset: size})
}

// receiveFile makes a durable file that every VM may read.
func receiveFile(from io.Reader, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		var next extent
		if err := binary.Read(from, binary.BigEndian, &next); err != nil {
			return err
		}
		if next.Length == 0 {
			return errors.Join(file.Truncate(next.Offset), file.Chmod(0o444), file.Sync())
		}
		if _, err := io.CopyN(io.NewOffsetWriter(file, next.Offset), from, next.Length); err != nil {
			return err
		}
	}
}
