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

// restart starts the timeout afresh, once the pauses changed by delta are over.
func (t *timer) restart(delta int) {
	if t.pauses += delta; t.keepAlive != nil {
		t.keepAlive(t.pauses > 0)
	}
}

// timers keeps timeouts from firing while a call makes progress, or while it is
// the server that waits for the client.
type timers struct {
	mu        sync.Mutex
	running   map[*timer]struct{}
	byToken   map[string]*timer
	questions map[jsonrpc.ID]question
}

// question is a request from the server that the client has yet to answer.
type question struct {
	remote *remote
	paused []*timer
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
func (ts *timers) progress(notice *jsonrpc.Request, from *attempt) (ours bool) {
	var params struct {
		Token json.RawMessage `json:"progressToken"`
	}
	_ = json.Unmarshal(notice.Params, &params) // Without a token it is about nothing.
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
	change := func(delta int) {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		t.restart(delta)
	}
	change(1)
	return func() { change(-1) }
}

// asked suspends the timeout of the attempt that a question came from, as a
// person may take long to answer. If that is not known, it suspends them all.
func (ts *timers) asked(req *jsonrpc.Request, r *remote, from *attempt) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if _, open := ts.questions[req.ID]; open {
		return // The SDK refuses an id that is in use.
	}
	q := question{remote: r}
	switch {
	case req.Method == methodPing: // It says nothing about any call.
	case from != nil:
		q.paused = []*timer{&from.timer}
	default:
		for t := range ts.running {
			q.paused = append(q.paused, t)
		}
	}
	for _, t := range q.paused {
		t.restart(1)
	}
	if ts.questions == nil {
		ts.questions = map[jsonrpc.ID]question{}
	}
	ts.questions[req.ID] = q
}

// answered undoes asked, and returns the session that asked.
func (ts *timers) answered(id jsonrpc.ID) *remote {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	q := ts.questions[id]
	delete(ts.questions, id)
	for _, t := range q.paused {
		t.restart(-1)
	}
	return q.remote
}
