package serialmux

import (
	"encoding/binary"
	"errors"
	"io"
)

// From yamux's specification.
const (
	headerSize = 12
	typeData   = 0
	// flagOpen begins a stream, or a ping.
	flagOpen = 1
)

var errUnasked = errors.New("the guest has sent a ping, or opened a stream")

// onlyAnswers refuses the frames that a guest has no reason to send. The library would spend memory on each.
func onlyAnswers(header []byte) error {
	if binary.BigEndian.Uint16(header[2:])&flagOpen != 0 {
		return errUnasked
	}
	return nil
}

// A framed connection ends at the first frame whose header fails a check.
type framed struct {
	io.ReadWriteCloser
	check  func(header []byte) error
	header [headerSize]byte
	// unread is the rest of the present frame's header, and body how much of it follows that.
	unread []byte
	body   int64
}

func (g *framed) Read(p []byte) (int, error) {
	if len(g.unread) == 0 && g.body == 0 {
		if _, err := io.ReadFull(g.ReadWriteCloser, g.header[:]); err != nil {
			return 0, err
		}
		if err := g.check(g.header[:]); err != nil {
			return 0, err
		}
		if g.unread = g.header[:]; g.header[1] == typeData {
			g.body = int64(binary.BigEndian.Uint32(g.header[8:]))
		}
	}
	if len(g.unread) > 0 {
		count := copy(p, g.unread)
		g.unread = g.unread[count:]
		return count, nil
	}
	count, err := g.ReadWriteCloser.Read(p[:min(int64(len(p)), g.body)])
	g.body -= int64(count)
	return count, err
}
