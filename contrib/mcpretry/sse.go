package mcpretry

import (
	"bufio"
	"bytes"
	"errors"
	"strconv"
	"time"
)

type event struct {
	name, id string
	retry    time.Duration
	data     []byte
}

// eventReader splits a stream into server-sent events.
type eventReader struct {
	maxSize int
	lines   *bufio.Reader
}

// next returns an event, or as much of one as came before the error.
func (r eventReader) next() (e event, err error) {
	left := r.maxSize
	for err == nil {
		var line []byte
		line, err = r.line(left)
		left -= len(line)
		if line = bytes.TrimRight(line, "\r\n"); len(line) == 0 {
			break
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		switch string(bytes.TrimPrefix(field, []byte("\uFEFF"))) {
		case "event":
			e.name = string(value)
		case "id":
			e.id = string(value)
		case "retry":
			ms, _ := strconv.ParseUint(string(value), 10, 31) // Junk is 0, and too much is the most.
			e.retry = time.Duration(ms) * time.Millisecond
		case "data":
			if len(e.data) == 0 {
				e.data = value
			} else {
				e.data = append(append(e.data, '\n'), value...)
			}
		}
	}
	return e, err
}

// line is ReadBytes under a limit.
func (r eventReader) line(limit int) ([]byte, error) {
	var line bytes.Buffer
	for {
		piece, err := r.lines.ReadSlice('\n')
		if line.Len()+len(piece) > limit {
			return nil, tooLarge(r.maxSize)
		}
		if line.Write(piece); !errors.Is(err, bufio.ErrBufferFull) {
			return line.Bytes(), err
		}
	}
}
