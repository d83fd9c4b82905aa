package redisstore_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// FuzzLimitKey has the script read a limit that something else has written. The
// numbers are times from now, in minutes, and sums.
func FuzzLimitKey(f *testing.F) {
	f.Add("", int8(1), int8(1), int8(61), "0", "2")
	f.Add("1800001800000000 2", int8(-1), int8(-1), int8(30), "2", "3")
	f.Add("1 1\ntext", int8(-1), int8(-9), int8(-5), "9", "3")
	f.Add("9999999999999999 3", int8(127), int8(127), int8(127), "nan", "1e300")
	f.Add("", int8(-50), int8(94), int8(61), "0", "0")
	const key = "retry:v1:limit:{project}:calls:3600000000"
	server := redistest.New(f)
	f.Fuzz(func(t *testing.T, closedSlots string, due, closes, oldest int8, closed, used string) {
		client := connect(t, server)
		setClock := steppedClock(t, client)
		at := func(minutes int8) int64 { return 1_800_000_000e6 + int64(minutes)*60e6 }
		open := fmt.Sprintf("%16d%16d%16d%16s%s%s", at(due), at(closes), at(oldest), closed, strings.Repeat(".", 128), used)
		slots := append(strings.FieldsFunc(closedSlots, func(r rune) bool { return r == '\n' }), open)
		require.NoError(t, client.Del(t.Context(), key).Err())
		require.NoError(t, client.RPush(t.Context(), key, slots).Err())

		store, passed := newLimits(t, client, "project"), 0
		for _, cost := range []int64{2, 1, 1, 1, 1} {
			grants, err := store.Take(t.Context(), []quota.Claim{hourly("calls", 3, cost)})
			if err != nil {
				require.ErrorContains(t, err, "lost the count")
			} else {
				require.True(t, grants[0].Used >= 0 && grants[0].Wait >= 0 && grants[0].Wait <= 2*time.Hour+time.Second, "%+v", grants[0])
			}
			if err != nil || grants[0].Wait == 0 {
				passed += int(cost)
			}
		}
		// A key that is dated far ahead is taken for a clock that was set back, and is dropped once.
		if closedSlots != "" || closes >= 60 || oldest >= 120 {
			passed -= 3
		}
		require.LessOrEqual(t, passed, 3)

		setClock(6 * time.Hour)
		if grants, err := newLimits(t, client, "project").Take(t.Context(), []quota.Claim{hourly("calls", 3, 1)}); err != nil {
			require.ErrorContains(t, err, "lost the count")
		} else {
			require.Zero(t, grants[0].Wait, "no key blocks a limit for good")
		}
	})
}

// replyingClient answers every script with the same numbers.
type replyingClient struct {
	redis.UniversalClient
	reply []int64
}

func (c replyingClient) Process(_ context.Context, cmd redis.Cmder) error {
	cmd.(*redis.IntSliceCmd).SetVal(c.reply)
	return nil
}

func FuzzScriptReply(f *testing.F) {
	for _, reply := range [][]int64{{}, {0, 1}, {0, 1, 5, 2}, {0, 1, 0, 2, 1, 2}, {0, 1, 0, 2, -1, 3}, {-1, -1, 1 << 62, 0, 0}} {
		data, err := binary.Append(nil, binary.BigEndian, reply)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		reply := make([]int64, len(data)/8)
		_, err := binary.Decode(data, binary.BigEndian, reply)
		require.NoError(t, err)
		claims := []quota.Claim{hourly("calls", 9, 1), hourly("tokens", 9, 1)}
		grants, err := newLimits(t, replyingClient{reply: reply}, "project").Take(t.Context(), claims)
		switch {
		case len(reply) != 4 && len(reply) != 6:
			require.ErrorContains(t, err, "answered 2 claims")
		case err != nil:
			require.Len(t, reply, 6)
			require.ErrorContains(t, err, fmt.Sprintf("lost the count of limit %q", claims[reply[5]-1].Name))
			require.False(t, slices.ContainsFunc([]int64{reply[0], reply[2]}, func(wait int64) bool { return 0 < wait && wait < 1<<53 }), "an error let a refused call through")
		default:
			require.Equal(t, []quota.Grant{
				{Wait: time.Duration(reply[0]) * time.Microsecond, Used: reply[1]}, {Wait: time.Duration(reply[2]) * time.Microsecond, Used: reply[3]},
			}, grants)
		}
	})
}
