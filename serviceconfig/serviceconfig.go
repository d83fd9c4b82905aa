// Package serviceconfig turns a gRPC service config into a [retry.Config]. A service config is the
// JSON retry policy that gRFC A6 defines, and that Google publishes beside its APIs.
//
//	cfg, err := serviceconfig.Parse(data)
//	if err != nil {
//		return err
//	}
//	r, err := retry.New(cfg)
//
// Give r to package grpcinterceptor. If gRPC also gets the service config, as from its resolver,
// dial with grpc.WithDisableRetry so that the two don't both retry.
//
// # Differences from grpc-go
//
// A call makes the attempts that grpc-go's own retry would, with waits in the same bounds, except that it:
//
//   - retries a failure that follows a header, if the caller has not seen that header;
//   - returns at once if the next wait would pass the deadline or MaxStatedWait;
//   - takes pushback and RetryInfo as the least wait, and backs off for longer if that is due;
//   - stops on a listed code that no retry can fix, such as a daily quota or a bad certificate;
//   - makes one attempt while it serves a request that is itself a retry;
//   - leaves attempts that were never sent out of grpc-previous-rpc-attempts;
//   - is held with other calls while the server keeps failing;
//   - does not replay stream messages that are not protocol buffers.
//
// For retryThrottling, a stream succeeds at its first message. A failure that rules out a retry
// takes a token only if it is UNAVAILABLE or RESOURCE_EXHAUSTED.
//
// grpc-go ignores hedgingPolicy. Here it follows A6, except that hedges are capped (see
// [retry.Config.HedgeAfter]), streams are only retried, and a non-fatal failure does not bring the
// next hedge forward while another attempt is running.
package serviceconfig

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/document"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// The limits of gRFC A6.
const (
	mostAttempts = 5
	mostTokens   = 1000
	leastRatio   = 0.001
)

// Patterns of a retry.Rule.
const (
	everyMethod    = "*"
	everyInService = "/*"
)

// Parse returns the Config for a service config, which you may amend before [retry.New]. Its error names
// the place of the first mistake. It reads each methodConfig's timeout, retryPolicy and hedgingPolicy into
// a Rule, and retryThrottling into the Budget. As in gRPC, maxAttempts is capped at 5.
//
// The Rules apply only to gRPC calls, and go from the most specific to the least. A method that has
// a policy counts as idempotent, and one that has none is not retried. The last Rule is for the
// methods that the JSON doesn't name; drop it to give them this library's defaults.
//
// Parse sets Classify so that codes mean what they do in gRPC: a proxy's bare 429 is UNAVAILABLE,
// and a reset stream is INTERNAL. If you replace Classify, call it from your own.
//
// Parse leaves other fields, such as waitForReady, to gRPC. An unknown field is an error only inside a
// name, or if it looks like a typo. Four forms in Google's files are read as their authors meant them:
//
//   - A retryPolicy with no maxAttempts retries until the timeout, or 5 attempts if there is none.
//   - An empty retryableStatusCodes means no retries.
//   - A timeout of "0s" means no timeout.
//   - Space around a name is dropped.
func Parse(data []byte) (retry.Config, error) {
	parsed := parseJSON(data)
	root := object(required(parsed), "methodConfig", "retryThrottling")
	cfg := retry.Config{
		Rules:    readRules(root["methodConfig"]),
		Budget:   readBudget(root["retryThrottling"]),
		Classify: keepCode,
	}
	if err := parsed.Err(); err != nil {
		return retry.Config{}, fmt.Errorf("serviceconfig: %w", err)
	}
	return cfg, nil
}

// keepCode restores gRPC's own code for a proxy's bare HTTP status and for a reset stream. Package
// policy gives those other codes, but a service config lists the ones that gRPC reports.
func keepCode(f policy.Failure) policy.Failure {
	switch code := status.Code(f.Err); {
	case code == codes.Unavailable && f.HTTPStatus != 0, code == codes.Internal && f.HTTPStatus == 0:
		f.Code = code
	}
	return f
}

// methodConfig is one entry of the JSON's list.
type methodConfig struct {
	rule  retry.Rule
	names []methodName
}

// methodName is one of an entry's names.
type methodName struct {
	pattern string
	// padded is set if space around the name was dropped.
	padded bool
}

func readRules(entries document.Value) []retry.Rule {
	var configs []methodConfig
	namedBy := map[methodName]string{}
	for _, entry := range entries.List() {
		fields := object(entry, "name", "timeout", "retryPolicy", "hedgingPolicy")
		config := methodConfig{rule: readRule(fields)}
		for _, item := range fields["name"].List() {
			name := readName(item)
			if earlier, seen := namedBy[name]; seen && earlier != entry.Place() {
				item.Fail("is also named by %s", earlier)
			}
			namedBy[name], config.names = entry.Place(), append(config.names, name)
		}
		configs = append(configs, config)
	}

	var byMethod, byService []retry.Rule
	fallback := ruleFor(nil)
	for _, config := range configs {
		methods, services := config.rule, config.rule
		for _, name := range config.names {
			switch _, exact := namedBy[methodName{pattern: name.pattern}]; {
			case name.padded && exact: // gRPC would go by the exact name.
			case name.pattern == everyMethod:
				fallback = config.rule
			case strings.HasSuffix(name.pattern, everyInService):
				services.Methods = append(services.Methods, name.pattern)
			default:
				methods.Methods = append(methods.Methods, name.pattern)
			}
		}
		byMethod, byService = appendRule(byMethod, methods), appendRule(byService, services)
	}
	fallback.Methods = []string{everyMethod}
	return appendRule(slices.Concat(byMethod, byService), fallback)
}

// appendRule adds rule unless it has no methods. It copies Actions, so that the user can amend one
// rule without changing another.
func appendRule(rules []retry.Rule, rule retry.Rule) []retry.Rule {
	if len(rule.Methods) == 0 {
		return rules
	}
	rule.Actions = maps.Clone(rule.Actions)
	return append(rules, rule)
}

func readName(name document.Value) methodName {
	// Here an ignored field would widen the name, and so mark writes idempotent.
	fields := closedObject(name, "service", "method")
	service, method := readNamePart(fields["service"]), readNamePart(fields["method"])
	padded := service != fields["service"].Text() || method != fields["method"].Text()
	switch {
	case service == "" && method != "":
		name.Fail("has a method but no service")
	case service == "":
		return methodName{everyMethod, padded}
	case method == "":
		return methodName{"/" + service + everyInService, padded}
	}
	return methodName{"/" + service + "/" + method, padded}
}

func readNamePart(part document.Value) string {
	text := strings.TrimSpace(part.Text())
	blank := text == "" && part.Text() != "" // Read as empty, it would cover every method.
	if blank || strings.ContainsAny(text, "*?/") || strings.ContainsFunc(text, unicode.IsSpace) {
		part.Want("a plain name, such as pkg.Service or Get, or left out to cover all")
	}
	return text
}

func readRule(entry map[string]document.Value) retry.Rule {
	retrying, hedging := entry["retryPolicy"], entry["hedgingPolicy"]
	// "0s" means no timeout, as in Google's files. grpc-go would fail every call at once.
	timeout := duration(entry["timeout"])
	rule := ruleFor(nil)
	switch {
	case retrying.IsSet() && hedging.IsSet():
		hedging.Fail("can't be set beside retryPolicy")
	case retrying.IsSet():
		rule = readRetryPolicy(retrying, timeout > 0)
	case hedging.IsSet():
		rule = readHedgingPolicy(hedging)
	}
	rule.Timeout = timeout
	return rule
}

// ruleFor returns a rule that retries only these codes. The caller raises its MaxAttempts from 1.
func ruleFor(retryable []codes.Code) retry.Rule {
	actions := map[codes.Code]policy.Action{}
	for _, row := range policy.Table()[codes.OK+1:] {
		actions[row.Code] = policy.Stop
		if slices.Contains(retryable, row.Code) {
			actions[row.Code] = max(policy.Retry, row.Action)
		}
	}
	return retry.Rule{Protocol: retry.GRPC, MaxAttempts: 1, Actions: actions}
}

func readRetryPolicy(v document.Value, hasTimeout bool) retry.Rule {
	fields := object(v, "maxAttempts", "initialBackoff", "maxBackoff", "backoffMultiplier", "retryableStatusCodes")
	retryable := codeList(required(fields["retryableStatusCodes"]))
	rule := ruleFor(retryable)
	if len(retryable) == 0 {
		return rule // This is how Google's files say that a write must not be repeated.
	}

	rule.Idempotent = true
	switch attempts := fields["maxAttempts"]; {
	case attempts.IsSet():
		rule.MaxAttempts = readAttempts(attempts)
	case hasTimeout:
		rule.MaxAttempts = retry.Unlimited // As in Google's clients, the timeout ends the call.
	default:
		rule.MaxAttempts = mostAttempts
	}
	initial, limit := positiveDuration(fields["initialBackoff"]), positiveDuration(fields["maxBackoff"])
	rule.Backoff = backoff.Exponential{
		Initial:    min(initial, limit),
		Max:        limit,
		Multiplier: positiveNumber(fields["backoffMultiplier"]),
		Spread:     backoff.Proportional,
	}
	return rule
}

func readHedgingPolicy(v document.Value) retry.Rule {
	fields := object(v, "maxAttempts", "hedgingDelay", "nonFatalStatusCodes")
	rule := ruleFor(codeList(fields["nonFatalStatusCodes"]))
	rule.Idempotent = true
	rule.MaxAttempts = readAttempts(fields["maxAttempts"])
	rule.MaxHedges = rule.MaxAttempts - 1
	// A Rule's zero means the default, so a nanosecond stands for "at once".
	rule.HedgeAfter = max(duration(fields["hedgingDelay"]), time.Nanosecond)
	rule.Backoff = backoff.Exponential{Initial: time.Nanosecond, Max: time.Nanosecond, Spread: backoff.None}
	return rule
}

func readAttempts(v document.Value) int {
	attempts := positiveNumber(v)
	if attempts < 2 || attempts != math.Trunc(attempts) {
		v.Want("a whole number of 2 or more, as it counts the first attempt")
	}
	return int(min(attempts, mostAttempts))
}

func readBudget(v document.Value) quota.Budget {
	if !v.IsSet() {
		return quota.Budget{}
	}
	fields := object(v, "maxTokens", "tokenRatio")
	tokens, ratio := positiveNumber(fields["maxTokens"]), positiveNumber(fields["tokenRatio"])
	if tokens > mostTokens {
		fields["maxTokens"].Want("at most 1000")
	}
	return quota.Budget{MaxTokens: tokens, TokenRatio: min(max(ratio, leastRatio), mostTokens)}
}
