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
	if waited, err := fake.AdvanceToNext(context.Background()); err == nil {
		fmt.Println("skipped a wait of", waited)
	}
	<-done
	// Output: skipped a wait of 1h0m0s
}
