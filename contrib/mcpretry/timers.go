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
	mu      sync.Mutex
	running map[*timer]struct{}
	byToken map[string]*timer
	// questions are keyed by the id that the SDK is given for them.
	questions map[jsonrpc.ID]question
}

// question is a request from the server that the client has yet to answer.
type question struct {
	remote *remote
	id     jsonrpc.ID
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

// asked suspends the timeout of the attempt that a question came from, as a
// person may take long to answer. If that is not known, it suspends them all.
func (ts *timers) asked(local jsonrpc.ID, req *jsonrpc.Request, r *remote, from *attempt) (isNew bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.find(r, req.ID).IsValid() {
		return false // A resumed stream has repeated it.
	}
	q := question{remote: r, id: req.ID}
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
	ts.questions[local] = q
	return true
}

// find returns the SDK's id for an open question. The mutex must be held.
func (ts *timers) find(r *remote, id jsonrpc.ID) jsonrpc.ID {
	for local, q := range ts.questions {
		if q.remote == r && q.id == id {
			return local
		}
	}
	return jsonrpc.ID{}
}

// renumber makes a notice that withdraws a question name it as the SDK knows it.
func (ts *timers) renumber(notice *jsonrpc.Request, r *remote) (open bool) {
	var params map[string]any
	_ = json.Unmarshal(notice.Params, &params) // Without an id it is about nothing.
	id, _ := jsonrpc.MakeID(params["requestId"])
	ts.mu.Lock()
	defer ts.mu.Unlock()
	local := ts.find(r, id)
	if local.IsValid() {
		params["requestId"] = local.Raw()
		notice.Params = encode(params)
	}
	return local.IsValid()
}

// answered closes a question, whose timeouts the caller must resume.
func (ts *timers) answered(id jsonrpc.ID) question {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	q := ts.questions[id]
	delete(ts.questions, id)
	return q
}
