package policy

import (
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
)

// services is all that this package knows of particular services. Its rows go by
// what is sent and never by the host, so they work through gateways. A test writes
// docs/services.md from it.
var services = []service{
	{
		name:   "Many services",
		source: "common usage, and draft-ietf-httpapi-ratelimit-headers",
		signs: []sign{
			{header: "*-Should-Retry", value: "true", means: effects{transient: true, refused: true}},
			{header: "*-Should-Retry", value: "false", means: effects{final: true}},
			{words: []string{"rate_limit_exceeded", "rate_limited", "rate_limit", "too_many_requests", "throttled"}, means: rateLimit},
			{words: []string{"quota_exceeded", "quota_exhausted"}, means: effects{code: codes.ResourceExhausted, shortage: unspecified}},
			{words: []string{"daily_limit_exceeded", "daily_quota_exceeded"}, means: effects{code: codes.ResourceExhausted, shortage: dailySpent}},
		},
		counters: []counter{
			{remaining: "Ratelimit-Remaining", limit: "Ratelimit-Limit", resets: []string{"Ratelimit-Reset"}, nameIn: "Ratelimit-Name"},
			{
				remaining: "X-Ratelimit-Remaining", limit: "X-Ratelimit-Limit", nameIn: "X-Ratelimit-Resource",
				resets: []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"},
			},
			{remaining: "X-Rate-Limit-Remaining", limit: "X-Rate-Limit-Limit", resets: []string{"X-Rate-Limit-Reset"}, nameIn: "X-Rate-Limit-Resource"},
		},
	},
	{
		name:   "OpenAI",
		source: "openai-go, and the guide to rate limits",
		posts: []knownRead{
			{ends: []string{"/chat/completions", "/v1/embeddings"}},
			{ends: []string{"/v1/completions"}, whole: true}, // Under a prefix it may record a finished task.
			{ends: []string{"/responses", "/responses/input_tokens", "/moderations", "/completions", "/embeddings"}, header: "User-Agent", value: "OpenAI/"},
		},
		signs: []sign{
			{statuses: []int{http.StatusConflict}, header: "Openai-Version", means: effects{transient: true}, reported: true},
			{words: []string{"insufficient_quota"}, means: effects{code: codes.ResourceExhausted, shortage: allotmentSpent}, reported: true},
			{test: asksMoreThanLimit, about: "a message such as `Limit 30000, Requested 35064`", means: effects{shortage: tooLarge}, reported: true},
		},
		buckets: []counter{
			{name: "requests", kind: RequestBucket, remaining: "X-Ratelimit-Remaining-Requests", limit: "X-Ratelimit-Limit-Requests", resets: []string{"X-Ratelimit-Reset-Requests"}},
			{name: "tokens", kind: TokenBucket, remaining: "X-Ratelimit-Remaining-Tokens", limit: "X-Ratelimit-Limit-Tokens", resets: []string{"X-Ratelimit-Reset-Tokens"}},
		},
	},
	{
		name:   "Anthropic",
		source: "anthropic-sdk-go, and the guide to rate limits",
		posts: []knownRead{
			{ends: []string{"/v1/messages/count_tokens"}},
			{ends: []string{"/v1/messages", "/v1/complete"}, header: "Anthropic-Version"},
		},
		signs: []sign{
			{statuses: []int{529}, means: effects{code: codes.Unavailable, refused: true}},
			{statuses: []int{http.StatusConflict}, header: "Anthropic-Organization-Id", means: effects{transient: true}, reported: true},
			{words: []string{"rate_limit_error"}, means: rateLimit},
			{words: []string{"overloaded_error"}, means: effects{code: codes.Unavailable}},
		},
		buckets: []counter{
			anthropicBucket("requests", "Requests", RequestBucket),
			anthropicBucket("tokens", "Tokens", TokenBucket),
			anthropicBucket("input tokens", "Input-Tokens", TokenBucket),
			anthropicBucket("output tokens", "Output-Tokens", TokenBucket),
		},
	},
	{
		name:   "Google",
		source: "googleapis, google-api-go-client and go-genai",
		posts: []knownRead{
			{within: "/v1", ends: []string{
				":generateContent", ":streamGenerateContent", ":countTokens", ":computeTokens", ":embedContent", ":batchEmbedContents",
				":predict", ":rawPredict", ":streamRawPredict", ":answerQuery",
			}},
		},
		rpcs: []knownRead{
			{within: "/google.", ends: []string{
				"/GenerateContent", "/StreamGenerateContent", "/CountTokens", "/ComputeTokens", "/EmbedContent", "/BatchEmbedContents",
				"PredictionService/Predict", "PredictionService/RawPredict", "PredictionService/StreamRawPredict",
			}},
			{within: "/google.developers.knowledge.", ends: []string{"/AnswerQuery"}},
			{ends: []string{"DeveloperKnowledge/AnswerQuery"}},
		},
		tools: []string{"search_documents", "get_documents", "answer_query"},
		signs: []sign{
			{words: []string{"userRateLimitExceeded"}, means: rateLimit, reported: true},
			{test: statesZeroLimit, about: "a named quota, and `limit: 0` in the message", means: effects{shortage: zeroQuota}, reported: true},
		},
	},
	{
		name:   "AWS",
		source: "aws-sdk-go-v2",
		posts: []knownRead{
			{within: "/model/", ends: []string{"/invoke", "/invoke-with-response-stream", "/converse", "/converse-stream", "/count-tokens"}, header: "Amz-Sdk-Request"},
		},
		methodHeaders: []string{"X-Amz-Target"},
		rpcs:          []knownRead{{within: "DynamoDB_", ends: []string{".Query", ".Scan", ".TransactGetItems"}}},
		codeHeaders:   []string{"X-Amzn-Errortype", "X-Amzn-Query-Error"},
		waitsInMs:     []string{"X-Amz-Retry-After"},
		signs: []sign{
			{words: []string{
				"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "RequestThrottledException",
				"TooManyRequestsException", "ProvisionedThroughputExceededException", "RequestLimitExceeded", "BandwidthLimitExceeded",
				"LimitExceededException", "PriorRequestNotComplete", "EC2ThrottledException",
			}, means: rateLimit},
			// In a 400 this is OAuth's word, which the device flow itself must see.
			{statuses: []int{http.StatusServiceUnavailable}, words: []string{"SlowDown"}, means: rateLimit},
			{
				statuses: []int{http.StatusBadRequest}, words: []string{"RequestTimeout", "RequestTimeoutException"},
				means: effects{code: codes.DeadlineExceeded, transient: true},
			},
			{words: []string{"TransactionInProgressException"}, means: effects{transient: true}},
		},
	},
	{
		name:        "Azure",
		source:      "azcore, and openai-go's package azure",
		posts:       []knownRead{{within: "/openai/", ends: []string{"/completions", "/embeddings", "/responses"}}},
		codeHeaders: []string{"X-Ms-Error-Code"},
		waitsInMs:   []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"},
	},
	{
		name:          "GitHub",
		source:        "go-github, and the guides to the rate limits of REST and GraphQL",
		graphQLLimits: []string{"X-Github-Request-Id", "X-Ratelimit-Resource"},
		signs: []sign{{
			statuses: []int{http.StatusOK, http.StatusForbidden, http.StatusTooManyRequests},
			says:     []string{"exceeded a secondary rate limit", "#secondary-rate-limits", "#about-secondary-rate-limits", "#abuse-rate-limits"},
			means:    effects{code: codes.ResourceExhausted, shortage: throttled, global: true, wait: time.Minute},
		}},
	},
	{
		name:   "Stripe",
		source: "stripe-go. `Stripe-Should-Retry` is among the rows for many services",
		// It is the stored answer to an earlier request with the same Idempotency-Key.
		signs: []sign{{header: "Idempotent-Replayed", value: "true", means: effects{final: true}, reported: true}},
	},
	{name: "Slack", source: "slack-go, which Slack does not publish. Its 429 with `Retry-After` needs no row", reported: true},
	{
		name:     "Discord",
		source:   "client libraries. Its `retry_after` and `X-RateLimit-Reset-After` are read for any service",
		reported: true,
		signs:    []sign{{statuses: []int{http.StatusTooManyRequests}, header: "X-Ratelimit-Global", value: "true", means: effects{global: true}}},
	},
	{name: "Telegram", source: "client libraries. Its `parameters.retry_after` is read as any wait in a body is", reported: true},
	{
		name:   "Kubernetes",
		source: "client-go and apimachinery. Its `details.retryAfterSeconds` is read as any wait in a body is",
		signs:  []sign{{statuses: []int{http.StatusConflict}, says: []string{"the object has been modified"}, means: effects{rolledBack: true}}},
	},
	{name: "Docker Hub", source: "the guide to pull limits. Its `RateLimit-Remaining: 0;w=21600` has no reset, so the window counts as one"},
	{
		name:     "Cloudflare",
		source:   "copies of its error pages",
		reported: true,
		signs: []sign{
			{statuses: []int{520, 521, 522, 523}, means: effects{code: codes.Unavailable, gateway: true}},
			{statuses: []int{524}, means: effects{code: codes.DeadlineExceeded, gateway: true}},
		},
	},
	{
		name:     "Envoy",
		source:   "reports from users of Istio",
		reported: true,
		// Envoy adds X-Envoy-Upstream-Service-Time to every answer that came from a server, so an
		// answer without it is Envoy's own. If Envoy has retried, it uses other words.
		signs: []sign{{
			statuses: []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout},
			header:   "Server", value: "*envoy", without: "X-Envoy-Upstream-Service-Time",
			opens: []string{
				envoyReset + "connection failure", envoyReset + "remote connection failure",
				envoyReset + "local connection failure", envoyReset + "connection timeout",
			},
			means: effects{refused: true},
		}},
	},
	{
		name:   "Varnish",
		source: "the built-in VCL of Varnish 7.1, whose 503 for a backend that timed out has `Retry-After: 5`",
		// A proxy in front may replace the Server header, and a site may replace the page.
		signs: []sign{
			{says: []string{"<h3>Guru Meditation:"}, means: effects{stockWait: true}},
			{header: "Server", value: "Varnish", means: effects{stockWait: true}},
		},
	},
	{
		name:   "gRPC, Connect and Twirp",
		source: "grpc-go, connect-go and twirp",
		rpcs: []knownRead{
			{within: "/grpc.health.v1.Health/", ends: []string{"/Check", "/Watch"}},
			{within: "/grpc.reflection.", ends: []string{"/ServerReflectionInfo"}},
		},
		signs: []sign{{
			statuses: []int{http.StatusInternalServerError}, test: hasRPCCode,
			about: "a `code` of `internal`, `unknown` or `data_loss`, or its number, at the top of the body", means: effects{rpcFault: true},
		}},
	},
}

const envoyReset = "upstream connect error or disconnect/reset before headers. reset reason: "

var rateLimit = effects{code: codes.ResourceExhausted, shortage: throttled}

func anthropicBucket(name, spelling string, kind Kind) counter {
	prefix := "Anthropic-Ratelimit-" + spelling
	return counter{name: name, kind: kind, remaining: prefix + "-Remaining", limit: prefix + "-Limit", resets: []string{prefix + "-Reset"}}
}
