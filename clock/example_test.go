package clock_test

import (
	"context"
	"fmt"
	"time"

	"github.com/retry/retry/clock"
)

func ExampleFake_skipAWait() {
	var fake clock.Fake
	done := make(chan struct{})
	go func() {
		<-fake.NewTimer(time.Hour).C()
		close(done)
	}()
	fmt.Println(fake.AdvanceToNext(context.Background()))
	<-done
	// Output: 1h0m0s <nil>
}
