package backoff_test

import (
	"fmt"
	"time"

	"github.com/retry/retry/backoff"
)

func Example_printTheDefaultSchedule() {
	const draw = 0.5 // In real use, rand.Float64().
	for attempt := range 6 {
		fmt.Print(backoff.Exponential{}.Delay(attempt, draw), " ")
	}
	// Output: 1.5s 2.5s 4.5s 8.5s 16.5s 32s
}

func Example_spreadCallersAtTheCap() {
	schedule := backoff.Exponential{Max: 10 * time.Second, Spread: backoff.Equal}
	fmt.Println(schedule.Delay(20, 0), schedule.Delay(20, 0.9))
	// Output: 5s 9.5s
}
