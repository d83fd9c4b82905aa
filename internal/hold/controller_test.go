package hold

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/wait"
)

const (
	sec = time.Second
	lag = 20 * time.Millisecond
)

// driver plays an endless queue of calls against a controller, one at a time.
type driver struct {
	controller
	now wait.Instant
}

func tripped(signal Signal) *driver {
	d := &driver{controller: newController(sample{})}
	d.trip(0, result{signal: signal})
	return d
}

// attempt waits for a turn, and returns when it came.
func (d *driver) attempt(server func(now wait.Instant) Signal) wait.Instant {
	for next := d.nextSend(d.now, false); next > d.now; next = d.nextSend(d.now, false) {
		d.now = next
	}
	sent := d.send(d.now, true)
	d.now += lag
	d.settle(d.now, result{turn: sent, signal: server(sent.sentAt)})
	return sent.sentAt
}

// run returns how many attempts were served, and how many failed, until a time.
func (d *driver) run(until wait.Instant, server func(now wait.Instant) Signal) (served, failed int) {
	for d.now < until {
		d.attempt(func(now wait.Instant) Signal {
			signal := server(now)
			if signal.Failed() {
				failed++
			} else {
				served++
			}
			return signal
		})
	}
	return served, failed
}

func always(signal Signal) func(wait.Instant) Signal {
	return func(wait.Instant) Signal { return signal }
}

func bucket(rate, burst float64) func(wait.Instant) Signal {
	tokens, last := burst, wait.Instant(0)
	return func(now wait.Instant) Signal {
		if tokens, last = min(burst, tokens+rate*(now-last).Seconds()), now; tokens < 1 {
			return Throttled
		}
		tokens--
		return Served
	}
}

func TestProbesThinOutWithAge(t *testing.T) {
	d := tripped(Down)
	last := d.attempt(always(Down))
	assert.Equal(t, firstGap, last)
	for last < time.Hour {
		at := d.attempt(always(Down))
		require.GreaterOrEqual(t, at-last, min(last/ageShare, longestGap))
		require.LessOrEqual(t, at-last, min(max(last/ageShare, steadyGap), longestGap))
		last = at
	}
}

func TestProbeWaitsForAStatedTime(t *testing.T) {
	c := newController(sample{})
	c.trip(0, result{signal: Throttled, stated: time.Minute})
	assert.Equal(t, time.Minute, c.nextSend(0, false))
	assert.Equal(t, busyGap, c.nextSend(0, true), "unless a call is about to give up")
}

func TestOnlyThrottlingStartsAPace(t *testing.T) {
	for signal, want := range map[Signal]state{Down: &draining{}, TimedOut: &draining{}, Throttled: &pacing{}} {
		d := tripped(signal)
		d.attempt(always(Served))
		assert.IsType(t, want, d.state)
	}
	d := tripped(Down)
	d.attempt(always(Served))
	d.run(time.Minute, always(Down))
	assert.IsType(t, &draining{}, d.state)
}

func TestSilentProbeCountsAsAcceptedUnlessTheServerTimesOut(t *testing.T) {
	for signal, opens := range map[Signal]bool{Down: true, Throttled: true, TimedOut: false} {
		d := tripped(signal)
		d.send(firstGap, true)
		d.nextSend(5*sec, false)
		assert.Equal(t, opens, !is[*probing](d.state), "signal %d", signal)
	}
}

func TestSuccessFromBeforeTheHoldProvesNothing(t *testing.T) {
	c := newController(sample{})
	c.trip(5*sec, result{signal: Down})
	c.settle(6*sec, result{turn: turn{sentAt: 4 * sec}, signal: Served})
	assert.IsType(t, &probing{}, c.state)
}

func TestDrainGrowsUntilLatencyRises(t *testing.T) {
	d := tripped(Down)
	d.attempt(always(Served))
	round := func(latency time.Duration) int {
		var turns []turn
		for d.nextSend(d.now, false) <= d.now {
			turns = append(turns, d.send(d.now, true))
		}
		inFlight := len(turns)
		d.now += latency
		for _, sent := range turns {
			d.settle(d.now, result{turn: sent, signal: Served})
		}
		return inFlight
	}
	for i := range 6 {
		assert.Equal(t, firstWindow<<i, round(lag))
	}
	assert.Greater(t, round(500*time.Millisecond), round(lag))
}

func TestPaceFindsTheRateOfABucket(t *testing.T) {
	for _, rate := range []float64{4, 10, 30} {
		d, server := tripped(Throttled), bucket(rate, rate)
		d.run(time.Minute, server)
		served, failed := d.run(6*time.Minute, server)
		assert.InEpsilon(t, 300*rate, served, 0.03)
		assert.Less(t, failed, served/15)
	}
}

func TestPacesConvergeOnEqualParts(t *testing.T) {
	drivers, server := []*driver{tripped(Throttled), tripped(Throttled)}, bucket(24, 10)
	drivers[0].state, drivers[1].state = newPacing(0, 20, 0), newPacing(0, 4, 0)
	var late [2]float64
	for drivers[0].now < 20*time.Minute {
		i := 0
		if drivers[1].nextSend(drivers[1].now, false) < drivers[0].nextSend(drivers[0].now, false) {
			i = 1
		}
		if drivers[i].attempt(server) > 5*time.Minute {
			late[i]++
		}
	}
	assert.InEpsilon(t, late[0], late[1], 0.25)
}

func TestWindowIsExpectedOnePeriodLater(t *testing.T) {
	var opened wait.Instant
	used := 100
	server := func(now wait.Instant) Signal {
		if start := (now + 13*sec).Truncate(time.Minute); start != opened {
			opened, used = start, 0
		}
		if used++; used > 100 {
			return Throttled
		}
		return Served
	}
	d := tripped(Throttled)
	d.run(4*time.Minute, server)
	served, failed := d.run(14*time.Minute, server)
	assert.InDelta(t, 1000, served, 100)
	assert.LessOrEqual(t, failed, 55)
}

func TestUselessPaceRestsUntilEverLongerRoundTimes(t *testing.T) {
	d, attempts := tripped(Throttled), 0
	// It refuses two in three at any rate.
	server := func(wait.Instant) Signal {
		if attempts++; attempts%3 == 1 {
			return Served
		}
		return Throttled
	}
	var ends []wait.Instant
	for d.now < 30*time.Minute {
		d.attempt(server)
		if rest, ok := d.state.(*resting); ok && (len(ends) == 0 || rest.until != ends[len(ends)-1]) {
			ends = append(ends, rest.until)
		}
	}
	assert.Equal(t, []wait.Instant{40 * sec, 160 * sec, 640 * sec, 1280 * sec, 1920 * sec}, ends)
}

func TestNewCallsBringAProbeSooner(t *testing.T) {
	d := tripped(Down)
	d.run(time.Minute, always(Down))
	p, _ := d.state.(*probing)
	gapAfter := func(arrivals int) time.Duration {
		for range arrivals {
			p.arrive(&d.controller, d.now)
		}
		return d.nextSend(d.now, false) - p.sentAt
	}
	assert.Greater(t, gapAfter(0), 10*sec)
	assert.Equal(t, busyGap, gapAfter(1))
	assert.Equal(t, firstGap, gapAfter(arrivalsPerProbe))
}

func TestPaceThatNobodyWaitsForDoesNotRise(t *testing.T) {
	d := tripped(Throttled)
	d.attempt(always(Served))
	for i := range 100 {
		d.send(d.now+time.Duration(i)*sec, false)
	}
	assert.Equal(t, d.now+99*sec+seconds(1/startRate)-timerSlack, d.nextSend(d.now, false))
}
