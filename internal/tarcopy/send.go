package tarcopy

import "io"

// Send sends an archive as it is made. A failure to make it is the cause of any failure to send it.
func Send(pack func(io.Writer) error, send func(io.Reader) error) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	failed := make(chan error, 1)
	go func() {
		err := pack(writer)
		failed <- err
		writer.CloseWithError(err)
	}()
	err := send(reader)
	select {
	case cause := <-failed:
		if cause != nil {
			return cause
		}
	default:
	}
	return err
}
