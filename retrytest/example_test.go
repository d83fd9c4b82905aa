package retrytest_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/retrytest"
)

func Example_throttleOneCall() {
	server, err := retrytest.StartGRPC(retrytest.Loopback(),
		retrytest.Step{Code: codes.ResourceExhausted, RetryAfter: time.Second},
		retrytest.Step{})
	if err != nil {
		panic(err)
	}
	defer server.Close()
	conn, err := server.Dial()
	if err != nil {
		panic(err)
	}
	for range 2 {
		var reply wrapperspb.StringValue
		err := conn.Invoke(context.Background(), retrytest.GetMethod, wrapperspb.String("hello"), &reply)
		fmt.Printf("%v %q\n", status.Code(err), reply.GetValue())
	}
	// Output:
	// ResourceExhausted ""
	// OK "hello"
}

func Example_stepAFakeClock() {
	var fake clock.Fake
	done := make(chan struct{})
	go func() {
		<-fake.NewTimer(time.Hour).C() // the code under test waits
		close(done)
	}()
	waited, err := fake.AdvanceToNext(context.Background())
	<-done
	fmt.Println(waited, err)
	// Output: 1h0m0s <nil>
}

// pollUntilOK stands for the code that a user would test.
func pollUntilOK(base http.RoundTripper, url string) error {
	for wait := time.Second; ; wait *= 2 {
		resp, err := (&http.Client{Transport: base}).Get(url)
		if err != nil {
			return err
		}
		if err := resp.Body.Close(); err != nil || resp.StatusCode == http.StatusOK {
			return err
		}
		time.Sleep(wait)
	}
}

func TestWaitsDouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t,
			retrytest.Step{Status: 503},
			retrytest.Step{Status: 429},
			retrytest.Step{})

		require.NoError(t, pollUntilOK(server.Transport(), server.URL))
		require.Equal(t, []time.Duration{time.Second, 2 * time.Second}, server.Gaps())
	})
}

func TestScriptFuncEnforcesAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opens := time.Now().Add(time.Minute)
		server := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, r retrytest.Request) retrytest.Step {
			if r.Time.Before(opens) {
				return retrytest.Step{Status: 429, RetryAfter: opens.Sub(r.Time)}
			}
			return retrytest.Step{}
		}))

		require.NoError(t, pollUntilOK(server.Transport(), server.URL))
		require.Equal(t, 7, server.Count())
	})
}
