package mcpretry

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// question is a request from the server that the client has yet to answer.
type question struct {
	remote *remote
	id     jsonrpc.ID
	paused []*timer
}

// asked records a question and pauses the timeout of the attempt that it came from, as a person may
// take long to answer. If that attempt is not known, it pauses them all.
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

// renumber rewrites the server's cancellation of a question to use the id that the SDK knows. It
// reports whether the question is still open.
func (ts *timers) renumber(notification *jsonrpc.Request, r *remote) (open bool) {
	var params map[string]any
	_ = json.Unmarshal(notification.Params, &params) // Without an id it is about nothing.
	id, _ := jsonrpc.MakeID(params["requestId"])
	ts.mu.Lock()
	defer ts.mu.Unlock()
	local := ts.find(r, id)
	if local.IsValid() {
		params["requestId"] = local.Raw()
		notification.Params = encode(params)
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
