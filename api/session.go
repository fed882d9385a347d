package api

// A session is a WebSocket that carries a command's input and output. Every
// message is binary, and its first byte is one of these channels.
const (
	// ChannelStart is the client's first message: a SessionStart, as JSON.
	ChannelStart byte = iota
	// ChannelStdin carries input. An empty message ends it.
	ChannelStdin
	// ChannelStdout carries output, and all that a terminal shows.
	ChannelStdout
	// ChannelStderr carries error output.
	ChannelStderr
	// ChannelResize carries a WindowSize, as JSON.
	ChannelResize
	// ChannelSignal carries the name of a signal for the command.
	ChannelSignal
	// ChannelEnd is the node's last message: a SessionEnd, as JSON.
	ChannelEnd
	// ChannelCredit is empty, and says that the command has taken one stdin message.
	ChannelCredit
)

// Flow control of a session. A client that keeps to StdinWindow unanswered
// stdin messages can always get a signal or a resize past a command that is not reading.
const (
	MaxSessionMessage = 1 << 20
	StdinWindow       = 32
)

// SessionStart opens a session.
type SessionStart struct {
	// Command is what exec runs. Attach takes none.
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// Terminal asks for a pseudo-terminal of this size.
	Terminal *WindowSize `json:"terminal,omitempty"`
}

// WindowSize is the size of a terminal.
type WindowSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// SessionEnd closes a session.
type SessionEnd struct {
	// Code is the command's exit status, or 126 or 127 as in a shell, or 1 if it never started.
	Code int `json:"code"`
	// Error says why the command did not start, or what killed it.
	Error string `json:"error,omitempty"`
}
