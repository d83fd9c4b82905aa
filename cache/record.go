package cache

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A record is an entry as a Store holds it:
//
//	version  1 byte
//	checksum 4 bytes, CRC-32 of the rest
//	format   1 byte
//	written  8 bytes, Unix nanoseconds
//	payload
//
// It has no expiry, so that each reader applies its own lifetime.
const (
	recordVersion = 1
	checksumAt    = 1
	formatAt      = 5
	writtenAt     = 6
	payloadAt     = 14
)

// errRemembered stands for a NOT_FOUND read from a store. The load's own error
// stays out of the store, as its text may hold a URL's query or a body.
var errRemembered = status.Error(codes.NotFound, "cache: an earlier load found no such resource")

func newRecord(f format, written time.Time, payload []byte) []byte {
	record := make([]byte, payloadAt, payloadAt+len(payload))
	record[0], record[formatAt] = recordVersion, byte(f)
	binary.BigEndian.PutUint64(record[writtenAt:], uint64(written.UnixNano()))
	record = append(record, payload...)
	binary.BigEndian.PutUint32(record[checksumAt:], crc32.ChecksumIEEE(record[formatAt:]))
	return record
}

// newMarker returns the record that Drop writes. It holds no entry, and is random, so that a load
// can tell that the key was dropped since it last looked.
func newMarker(now time.Time) []byte { return newRecord(formatMarker, now, []byte(rand.Text())) }

func (s *remote[V]) encode(e *entry[V]) ([]byte, error) {
	now := s.cache.clock.Now()
	if e.err != nil {
		return newRecord(formatNotFound, now, nil), nil
	}
	v := reflect.ValueOf(&e.value).Elem()
	if (v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice) && v.IsNil() {
		return newRecord(formatNil, now, nil), nil
	}
	payload, err := s.codec.encode(e.value)
	return newRecord(s.codec.format, now, payload), err
}

// decode returns nil for a record that holds no entry for this cache.
func (s *remote[V]) decode(record []byte) (*entry[V], error) {
	if len(record) < payloadAt || record[0] != recordVersion {
		return nil, errors.New("unknown format version")
	}
	if binary.BigEndian.Uint32(record[checksumAt:]) != crc32.ChecksumIEEE(record[formatAt:]) {
		return nil, errors.New("wrong checksum")
	}
	c := s.cache
	age := c.clock.Since(time.Unix(0, int64(binary.BigEndian.Uint64(record[writtenAt:])))) //nolint:gosec // As written.
	written := c.now() - max(age, 0)                                                       // The writer's clock may be ahead.
	e := &entry[V]{expires: later(written, c.lifetime)}
	e.discard = later(e.expires, c.staleFor)

	var err error
	switch f := format(record[formatAt]); f {
	case formatMarker:
		return nil, nil
	case formatNotFound:
		e.err, e.expires = errRemembered, later(written, c.notFoundFor)
	case formatNil:
	case s.codec.format:
		e.value, err = s.codec.decode(record[payloadAt:])
	default:
		err = fmt.Errorf("written with another codec (%d)", f)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}
