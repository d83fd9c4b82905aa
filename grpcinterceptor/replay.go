package grpcinterceptor

import (
	"encoding/binary"
	"math"
	"reflect"
)

// defaultReplayLimit is that of gRPC's built-in retry.
const defaultReplayLimit = 256 << 10

// lengthSize is the room that each message's length takes, so that empty
// messages count toward the limit too.
const lengthSize = 4

// replayLog holds a stream's sent messages, encoded so that the caller can't
// change them.
type replayLog struct {
	// like is an empty message of the type that they all have.
	like message
	// chunks double in size, so that nothing is copied as the log grows.
	chunks [][]byte
	size   int
}

// add reports whether m could be kept within limit bytes.
func (l *replayLog) add(sent any, limit int) bool {
	m := asMessage(sent)
	if m == nil || l.like != nil && reflect.TypeOf(m) != reflect.TypeOf(l.like) {
		return false
	}
	size, room := lengthSize+encodedSize(m), min(limit, math.MaxInt32)-l.size
	if size > room {
		return false
	}
	last := len(l.chunks) - 1
	if last < 0 || cap(l.chunks[last])-len(l.chunks[last]) < size {
		l.chunks = append(l.chunks, make([]byte, 0, min(max(size, l.size), room)))
		last++
	}
	start := len(l.chunks[last])
	chunk, err := appendEncoded(l.chunks[last][:start+lengthSize], m)
	if err != nil {
		return false
	}
	binary.BigEndian.PutUint32(chunk[start:], uint32(len(chunk)-start-lengthSize)) //nolint:gosec // Checked above.
	l.chunks[last], l.size = chunk, l.size+size
	if l.like == nil {
		l.like = blank(m)
	}
	return true
}

// each passes a fresh copy of each message to use, up to the first error.
func (l *replayLog) each(use func(message) error) error {
	for _, rest := range l.chunks {
		for len(rest) > 0 {
			end := lengthSize + binary.BigEndian.Uint32(rest)
			m, err := decode(rest[lengthSize:end:end], l.like)
			if err == nil {
				err = use(m)
			}
			if err != nil {
				return err
			}
			rest = rest[end:]
		}
	}
	return nil
}
