package grpcinterceptor

import (
	"encoding/binary"
	"math"
	"reflect"
	"slices"
)

// defaultReplayLimit is that of gRPC's built-in retry.
const defaultReplayLimit = 256 << 10

// lengthSize is the room that each message's length takes, so that empty
// messages count toward the limit too.
const lengthSize = 4

// replayLog holds a stream's sent messages, encoded so that the caller can't
// change them. Adding to a log leaves its copies as they were.
type replayLog struct {
	// like is an empty message of the type that they all have.
	like    message
	encoded []byte
}

// add reports whether m could be kept within limit bytes.
func (l *replayLog) add(sent any, limit int) bool {
	m := asMessage(sent)
	if m == nil || l.like != nil && reflect.TypeOf(m) != reflect.TypeOf(l.like) {
		return false
	}
	start, size := len(l.encoded), lengthSize+encodedSize(m)
	if size > min(limit, math.MaxInt32)-start {
		return false
	}
	encoded, err := appendEncoded(slices.Grow(l.encoded, size)[:start+lengthSize], m)
	if err != nil {
		return false
	}
	binary.BigEndian.PutUint32(encoded[start:], uint32(len(encoded)-start-lengthSize)) //nolint:gosec // Checked above.
	if l.encoded = encoded; l.like == nil {
		l.like = blank(m)
	}
	return true
}

// each passes a fresh copy of each message to use, up to the first error.
func (l replayLog) each(use func(message) error) error {
	for rest := l.encoded; len(rest) > 0; {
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
	return nil
}
