package fuzz_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/clock"
)

// fixedStore has the same record under every key.
type fixedStore []byte

func (s fixedStore) Get(context.Context, string) ([]byte, bool, error) {
	return bytes.Clone(s), true, nil
}

func (fixedStore) Set(context.Context, string, []byte, time.Duration) error { return nil }

// readRecord returns what a cache makes of a record, and whether it had to load instead.
func readRecord[V any](t *testing.T, record []byte) (value V, loaded bool, err error) {
	c := cache.New[V](time.Hour, cache.WithStore(fixedStore(record), "pages"), cache.StoreTimeout(time.Hour),
		cache.WithClock(new(clock.Fake)), cache.RememberNotFound(time.Hour))
	value, err = c.Get(t.Context(), "key", func(context.Context) (zero V, _ error) { loaded = true; return zero, nil })
	return value, loaded, err
}

// FuzzCacheRecord gives a cache a record of version 1, whole and then damaged.
func FuzzCacheRecord(f *testing.F) {
	const notFound, none, raw, inJSON = 1, 2, 3, 5
	for format := range byte(8) {
		f.Add(format, int64(0), []byte(`{"a":[1]}`), uint16(format), byte(1))
	}
	f.Add(byte(raw), int64(2*time.Hour), []byte{}, uint16(9), byte(0))
	f.Add(byte(inJSON), int64(-1<<62), []byte(`{"a":`), uint16(20), byte(0))
	f.Fuzz(func(t *testing.T, format byte, age int64, payload []byte, at uint16, flip byte) {
		start := new(clock.Fake).Now()
		written := start.UnixNano() - age
		checked := append(binary.BigEndian.AppendUint64([]byte{format}, uint64(written)), payload...)
		record := append(binary.BigEndian.AppendUint32([]byte{1}, crc32.ChecksumIEEE(checked)), checked...)
		fresh := start.Sub(time.Unix(0, written)) < time.Hour

		text, loaded, err := readRecord[string](t, record)
		require.Equal(t, !fresh || format < notFound || format > raw, loaded)
		require.Equal(t, map[bool]codes.Code{true: codes.NotFound}[fresh && format == notFound], status.Code(err))
		require.Equal(t, map[bool]string{true: string(payload)}[fresh && format == raw], text)

		var want map[string][]int
		readable := json.Unmarshal(payload, &want) == nil
		if got, loaded, _ := readRecord[map[string][]int](t, record); fresh && format == inJSON && readable {
			require.False(t, loaded)
			require.Equal(t, want, got)
		} else {
			require.Equal(t, !fresh || format != notFound && format != none, loaded)
		}

		if i := int(at) % len(record); flip != 0 {
			record[i] ^= flip
		} else {
			record = record[:min(i, len(record)-len(payload)-1)]
		}
		_, loaded, err = readRecord[string](t, record)
		require.NoError(t, err)
		require.True(t, loaded, "a damaged record is a miss")
	})
}
