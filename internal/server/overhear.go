package server

import (
	"encoding/binary"
	"encoding/json"
	"net"

	"github.com/hostler/hostler/api"
)

// mostOverheard bounds what is kept of a session's start.
const mostOverheard = 256 << 10

// An overheard connection is a WebSocket that is only relayed, and of whose first message the leader wants to know.
type overheard struct {
	net.Conn
	heard func(command []string)
	start []byte
}

func (o *overheard) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	if o.heard == nil {
		return n, err
	}
	o.start = append(o.start, p[:n]...)
	if message, whole := firstMessage(o.start); whole || len(o.start) > mostOverheard {
		var request api.SessionStart
		if len(message) == 0 || json.Unmarshal(message[1:], &request) != nil {
			request.Command = []string{"(not readable)"}
		}
		o.heard(request.Command)
		o.heard, o.start = nil, nil
	}
	return n, err
}

// firstMessage joins the frames of the first message that a client has sent (RFC 6455, section 5.2), if they are all there.
func firstMessage(data []byte) (message []byte, whole bool) {
	const final, control, maskSize = 0x80, 0x08, 4
	for len(data) >= 2 {
		flags, size, rest := data[0], uint64(data[1]&0x7f), data[2:]
		if width := map[uint64]int{126: 2, 127: 8}[size]; width > len(rest) {
			break
		} else if width > 0 {
			size, rest = binary.BigEndian.Uint64(append(make([]byte, 8-width), rest[:width]...)), rest[width:]
		}
		if len(rest) < maskSize || size > uint64(len(rest)-maskSize) {
			break
		}
		mask, payload := rest[:maskSize], rest[maskSize:][:size]
		if data = rest[maskSize:][size:]; flags&control != 0 {
			continue
		}
		for i, b := range payload {
			message = append(message, b^mask[i%maskSize])
		}
		if flags&final != 0 {
			return message, true
		}
	}
	return nil, false
}
