package recipes

import (
	"context"
	"net/http"

	"connectrpc.com/connect"
	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/twitchtv/twirp/example"
	"google.golang.org/genai"

	"github.com/retry/retry/httptransport"
)

// RetryingClient is the client that each recipe below takes. A nil base is http.DefaultTransport.
func RetryingClient(base http.RoundTripper) *http.Client {
	return &http.Client{Transport: httptransport.New(base)}
}

// OpenAI sends through client, and leaves the retries to it.
func OpenAI(client *http.Client, url, key string) openai.Client {
	return openai.NewClient(openaioption.WithHTTPClient(client), openaioption.WithMaxRetries(0),
		openaioption.WithBaseURL(url), openaioption.WithAPIKey(key))
}

// Anthropic sends through client, and leaves the retries to it.
func Anthropic(client *http.Client, url, key string) anthropic.Client {
	return anthropic.NewClient(anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(0),
		anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey(key))
}

// Gemini sends through client. It has no retries unless it is given RetryOptions.
func Gemini(ctx context.Context, client *http.Client, url, key string) (*genai.Client, error) {
	return genai.NewClient(ctx, &genai.ClientConfig{
		HTTPClient: client, Backend: genai.BackendGeminiAPI, APIKey: key, HTTPOptions: genai.HTTPOptions{BaseURL: url},
	})
}

// GitHub sends through client, which waits for a limit's reset where go-github would refuse.
func GitHub(client *http.Client, url, token string) (*github.Client, error) {
	return github.NewClient(github.WithHTTPClient(client), github.WithDisableRateLimitCheck(),
		github.WithURLs(&url, &url), github.WithAuthToken(token))
}

// Connect is one method's client. A generated constructor takes client in the same place.
func Connect[Request, Response any](client *http.Client, url string) *connect.Client[Request, Response] {
	return connect.NewClient[Request, Response](client, url)
}

// Twirp is a generated client.
func Twirp(client *http.Client, url string) example.Haberdasher {
	return example.NewHaberdasherProtobufClient(url, client)
}

// DynamoDB sends through client, and leaves the retries to it. Other services take the same options.
func DynamoDB(client *http.Client, cfg aws.Config) *dynamodb.Client {
	return dynamodb.NewFromConfig(cfg, func(o *dynamodb.Options) {
		o.HTTPClient, o.Retryer = client, aws.NopRetryer{}
	})
}
