package recipes_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/require"
	"github.com/twitchtv/twirp/example"
	"google.golang.org/genai"

	"github.com/retry/retry/examples/recipes"
	"github.com/retry/retry/retrytest"
)

func TestOnlyOneLayerRetriesUnderEachSDK(t *testing.T) {
	const key = "dummy"
	for name, call := range map[string]func(ctx context.Context, client *http.Client, url string) error{
		"OpenAI": func(ctx context.Context, client *http.Client, url string) error {
			sdk := recipes.OpenAI(client, url, key)
			_, err := sdk.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{Model: "m"})
			return err
		},
		"Anthropic": func(ctx context.Context, client *http.Client, url string) error {
			sdk := recipes.Anthropic(client, url, key)
			_, err := sdk.Messages.New(ctx, anthropic.MessageNewParams{Model: "m", MaxTokens: 10})
			return err
		},
		"Gemini": func(ctx context.Context, client *http.Client, url string) error {
			sdk, err := recipes.Gemini(ctx, client, url, key)
			if err == nil {
				_, err = sdk.Models.GenerateContent(ctx, "m", genai.Text("hi"), nil)
			}
			return err
		},
		"GitHub": func(ctx context.Context, client *http.Client, url string) error {
			sdk, err := recipes.GitHub(client, url, key)
			if err == nil {
				_, _, err = sdk.Repositories.Get(ctx, "owner", "name")
			}
			return err
		},
		"Connect": func(ctx context.Context, client *http.Client, url string) error {
			_, err := recipes.Connect[example.Size, example.Hat](client, url+"/hats.Shop/MakeHat").CallUnary(ctx, connect.NewRequest(&example.Size{}))
			return err
		},
		"Twirp": func(ctx context.Context, client *http.Client, url string) error {
			_, err := recipes.Twirp(client, url).MakeHat(ctx, &example.Size{})
			return err
		},
		"DynamoDB": func(ctx context.Context, client *http.Client, url string) error {
			cfg := aws.Config{Region: "local", BaseEndpoint: &url, Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{AccessKeyID: key, SecretAccessKey: key}, nil
			})}
			_, err := recipes.DynamoDB(client, cfg).ListTables(ctx, &dynamodb.ListTablesInput{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewHTTP(t, retrytest.Step{Status: 429, RetryAfter: 5 * time.Second})
				require.Error(t, call(t.Context(), recipes.RetryingClient(server.Transport()), server.URL))
				require.Equal(t, 7, server.Count())
				require.GreaterOrEqual(t, server.Gaps()[0], 5*time.Second)
			})
		})
	}
}

func TestGitHubWaitsForTheResetWhereItWouldRefuse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {strconv.FormatInt(time.Now().Unix()+40, 10)}}
		server := retrytest.NewHTTP(t, retrytest.Script{{Header: spent, Body: "{}"}, {Body: "{}"}})
		sdk, err := recipes.GitHub(recipes.RetryingClient(server.Transport()), server.URL, "dummy")
		require.NoError(t, err)
		for range 2 {
			_, _, err = sdk.Repositories.Get(t.Context(), "owner", "name")
			require.NoError(t, err)
		}
		require.Equal(t, []time.Duration{40 * time.Second}, server.Gaps())
	})
}
