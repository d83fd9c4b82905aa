package mcpretry

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// ownTokenPrefix starts the progress tokens that the user's handler never sees.
const ownTokenPrefix = "mcpretry-"

// timer is an attempt's timeout. The mutex of timers guards pauses.
type timer struct {
	// keepAlive is nil for an attempt that has no timeout.
	keepAlive func(pause bool)
	token     string
	pauses    int
}

// restart adds delta to the count of pauses. It restarts the timeout if none is left, and otherwise
// suspends it.
func (t *timer) restart(delta int) {
	if t.pauses += delta; t.keepAlive != nil {
		t.keepAlive(t.pauses > 0)
	}
}

// timers keeps timeouts from firing while a call makes progress, or while the server is waiting for
// the client.
type timers struct {
	mu      sync.Mutex
	running map[*timer]struct{}
	byToken map[string]*timer
	// questions are keyed by the id that the SDK is given for them.
	questions map[jsonrpc.ID]question
}

func (ts *timers) add(t *timer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.running == nil {
		ts.running, ts.byToken = map[*timer]struct{}{}, map[string]*timer{}
	}
	ts.running[t] = struct{}{}
	if t.token != "" {
		ts.byToken[t.token] = t
	}
}

func (ts *timers) remove(t *timer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.running, t)
	if ts.byToken[t.token] == t {
		delete(ts.byToken, t.token)
	}
}

// progress restarts the timeout that a notification is about, and reports
// whether only this package asked for it.
func (ts *timers) progress(notification *jsonrpc.Request, from *attempt) (ours bool) {
	var params struct {
		Token json.RawMessage `json:"progressToken"`
	}
	_ = json.Unmarshal(notification.Params, &params) // Without a token it is about nothing.
	token := tokenKey(params.Token)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if from != nil {
		from.timer.restart(0)
	} else if t := ts.byToken[token]; t != nil {
		t.restart(0)
	}
	return strings.HasPrefix(token, ownTokenPrefix)
}

// pause suspends one timeout until the result is called.
func (ts *timers) pause(t *timer) (resume func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.restart(1)
	return func() { ts.resume(t) }
}

func (ts *timers) resume(paused ...*timer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range paused {
		t.restart(-1)
	}
}
