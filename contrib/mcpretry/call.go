package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

const (
	// maxRebuilds is how many times a call may meet a lost session without using up an attempt.
	maxRebuilds = 2
	// cleanupTimeout bounds a request that only tidies up on the server.
	cleanupTimeout = 3 * time.Second
)

// attempt is one message on its way to the server, and what came back.
type attempt struct {
	msg jsonrpc.Message
	// id is valid if a reply is due.
	id     jsonrpc.ID
	remote *remote
	// tool is the name of the tool called, if any.
	tool string
	// write says that the message must not run twice. atMostOnce says that it must not even arrive twice.
	write, atMostOnce bool
	// previous is how many attempts a server may have seen before it.
	previous int
	// mayLogIn lets a 401 or 403 prompt the user to authorize.
	mayLogIn bool
	// opened, if set, is called when the server has taken the message.
	opened func()
	timer  timer

	header http.Header
	reply  *jsonrpc.Response
	// lost means that the server didn't know the session, and so did nothing.
	lost bool
}

func (c *conn) newAttempt(m *message, r *remote) *attempt {
	a := &attempt{remote: r, msg: m.answer}
	if m.answer == nil {
		if m.isCall {
			a.id = c.newID()
		}
		a.msg = &jsonrpc.Request{ID: a.id, Method: m.method, Params: m.params}
	}
	return a
}

// method is empty for an answer to the server.
func (a *attempt) method() string {
	if req, ok := a.msg.(*jsonrpc.Request); ok {
		return req.Method
	}
	return ""
}

// call takes one message through all of its attempts.
type call struct {
	*message
	retry retry.Call
	conn  *conn
	ctx   context.Context
	// tool is the name of the tool called, and token the caller's progress token.
	tool, token string
	// usesAnnotations says that the user has left idempotency to the tool's annotations.
	usesAnnotations bool
	// begun is set once retry.Call.Begin has returned.
	begun bool
}

// send returns the result of m, an error, or both for a tool's error result.
func (c *conn) send(ctx context.Context, m *message) (json.RawMessage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(context.Cause(c.life)) })()

	k := &call{message: m, conn: c, ctx: ctx}
	retrier, path := c.retrier, "/"+m.method
	if m.isCall {
		h := m.head()
		if h.Meta.ProgressToken != nil {
			k.token = tokenKey(h.Meta.ProgressToken)
		}
		if m.method == methodCallTool {
			k.tool, path = h.Name, "/"+methodCallTool+"/"+h.Name
		}
	} else if m.answer != nil {
		retrier = nil // An answer must skip limits and holds, or it could queue behind the call that is waiting for it.
	}
	k.retry.Begin(ctx, retrier, &retry.Target{
		Protocol: retry.MCP, Host: c.host, Method: path, Request: k, Streaming: true, Unheld: m.handshake,
		AttemptTimeout: firstTimeout, MaxAttemptTimeout: longestTimeout,
	})
	k.begun = true
	defer k.retry.End()
	return k.run()
}

func (k *call) run() (json.RawMessage, error) {
	var errorResult json.RawMessage
	for rebuilds := 0; ; {
		// Wait for the session before Next, so that this call takes no turn under a limit or hold
		// meanwhile.
		if k.pinned == nil {
			if err := k.conn.awaitSession(k.retry.Context()); err != nil {
				return nil, err
			}
		}
		ctx, err := k.retry.Next()
		if err != nil {
			if k.retry.Context().Err() != nil {
				return nil, err
			}
			return resultBeside(errorResult, err), err
		}
		r := k.pinned
		if r == nil {
			if r = k.conn.remote(); r.lost.Load() && k.conn.engine.Withdraw(&k.retry, policy.NotSent) {
				continue
			}
		}

		a, failure := k.try(ctx, r)
		if allowance, ok := policy.ReadAllowance(a.header, k.retry.Now); ok {
			k.retry.Learn(allowance)
		}
		if failure == nil {
			k.retry.Succeed()
			return k.succeed(a), nil
		}
		if a.lost && k.pinned != nil {
			failure.Final = true
		} else if a.lost && rebuilds < maxRebuilds && k.conn.engine.Withdraw(&k.retry, policy.Refused) {
			rebuilds++
			continue
		}
		errorResult = nil
		if _, ok := errors.AsType[*ToolError](failure.Err); ok {
			errorResult = a.reply.Result
		}
		if err := k.fail(ctx, failure); err != nil {
			return resultBeside(errorResult, err), err
		}
	}
}

// resultBeside drops a tool's error result if the engine reports an earlier failure in its place.
func resultBeside(result json.RawMessage, err error) json.RawMessage {
	if stopped, ok := errors.AsType[*retry.Error](err); ok && stopped.Reason == retry.OwnConflict {
		return nil
	}
	return result
}

// try makes one attempt, with a new request id.
func (k *call) try(ctx context.Context, r *remote) (*attempt, *policy.Failure) {
	c := k.conn
	a := c.newAttempt(k.message, r)
	a.tool, a.previous, a.mayLogIn = k.tool, k.retry.Previous(), !k.background
	a.write, a.atMostOnce = !k.retry.Repeats(policy.FateUnknown), !k.retry.Repeats(policy.Refused)
	limit, set := c.toolLimits[k.tool]
	if !set {
		limit = c.progressLimit
	}
	a.timer.keepAlive, a.timer.token = k.retry.KeepAlive(limit), k.token
	if req, ok := a.msg.(*jsonrpc.Request); ok && k.method == methodCallTool && k.token == "" {
		a.timer.token = ownTokenPrefix + strconv.FormatInt(c.lastID.Add(1), 10)
		req.Params = withProgressToken(req.Params, a.timer.token)
	}
	c.timers.add(&a.timer)
	defer c.timers.remove(&a.timer)

	failure := c.exchange(ctx, a)
	if failure == nil && k.method == methodCallTool {
		failure = readToolResult(a)
	}
	if failure != nil && len(a.header[policy.PassedOnHeader]) > 0 {
		// The server passed on another server's failure, which proves nothing.
		failure.Fate, failure.Answered = policy.FateUnknown, false
	}
	return a, failure
}

// exchange sends a and reads any JSON-RPC error in the reply. If it gives up on
// the reply, it tells the server to stop.
func (c *conn) exchange(ctx context.Context, a *attempt) *policy.Failure {
	failure := c.binding.send(ctx, a)
	switch {
	case failure == nil && a.reply != nil && a.reply.Error != nil:
		return readError(a)
	case failure == nil || ctx.Err() == nil || failure.HTTPStatus != 0 || errors.Is(failure.Err, errDiscoverIgnored):
		return failure
	}
	if a.id.IsValid() && a.method() != methodInitialize && failure.Fate != policy.NotSent {
		go c.cancel(context.WithoutCancel(ctx), a, ctx.Err())
	}
	interrupted := policy.FromError(ctx.Err())
	interrupted.Fate = failure.Fate
	return &interrupted
}

func (c *conn) cancel(ctx context.Context, a *attempt, reason error) {
	ctx, stop := context.WithTimeout(ctx, cleanupTimeout)
	defer stop()
	notification := &message{method: methodCancelled, params: encode(map[string]any{"requestId": a.id.Raw(), "reason": reason.Error()})}
	c.binding.send(ctx, c.newAttempt(notification, a.remote))
}

func (k *call) succeed(a *attempt) json.RawMessage {
	if a.reply == nil {
		return nil
	}
	switch k.method {
	case methodListTools:
		k.conn.tools.learn(a.reply.Result)
	case methodInitialize:
		a.remote.id = a.header.Get(headerSession)
	}
	return a.reply.Result
}

func (k *call) fail(ctx context.Context, f *policy.Failure) error {
	if k.conn.engine.AtMaxTimeout(&k.retry) && f.HTTPStatus == 0 {
		f.Final = true
		f.Advice = "Allow more time with a retry.Rule, or with WithProgressLimit if the call reports progress"
	}
	if k.usesAnnotations && f.Fate == policy.FateUnknown && !f.Final && policy.Lookup(f.Code).Action != policy.Stop {
		if _, known := k.conn.tools.lookup(k.tool); !known {
			// Whether a retry is safe depends on annotations that haven't arrived.
			k.conn.relistTools(k.retry.Context(), ctx, k.tool)
		}
	}
	return k.retry.Fail(*f)
}

// Effect implements retry.Request. Begin calls it to choose the timeout, but only if the user has
// not marked the call. So a call from Begin shows that the tool's annotations matter.
func (k *call) Effect(string) policy.Effect {
	switch {
	case k.method != methodCallTool && k.idempotent():
		return policy.Read
	case k.method != methodCallTool:
		return policy.Write
	}
	effect, known := k.conn.tools.lookup(k.tool)
	if !k.begun {
		if k.usesAnnotations = true; !known {
			k.conn.awaitTools(k.ctx)
			effect, _ = k.conn.tools.lookup(k.tool)
		}
	}
	return effect
}

// Credential implements retry.Request.
func (k *call) Credential(context.Context) string { return k.conn.credential }
