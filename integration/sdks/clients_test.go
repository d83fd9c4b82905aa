package sdks_test

import (
	"context"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	azpolicy "github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	azruntime "github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"
	"github.com/twitchtv/twirp/example"
	"google.golang.org/genai"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Each client is given its address and this key, so none looks for credentials.
const dummyKey = "dummy"

type call = func(context.Context) error

// newClient sets up an SDK, with its own retries or without, and returns one of its calls.
type newClient func(t *testing.T, url string, client *http.Client, ownRetries bool) call

func openAIChat(_ *testing.T, url string, client *http.Client, ownRetries bool) call {
	opts := []openaioption.RequestOption{openaioption.WithBaseURL(url + "/v1"), openaioption.WithAPIKey(dummyKey), openaioption.WithHTTPClient(client)}
	if !ownRetries {
		opts = append(opts, openaioption.WithMaxRetries(0))
	}
	chat := openai.NewChatCompletionService(opts...)
	return func(ctx context.Context) error {
		_, err := chat.New(ctx, openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}})
		return err
	}
}

func anthropicMessage(_ *testing.T, url string, client *http.Client, ownRetries bool) call {
	opts := []anthropicoption.RequestOption{
		anthropicoption.WithoutEnvironmentDefaults(), anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey(dummyKey), anthropicoption.WithHTTPClient(client),
	}
	if !ownRetries {
		opts = append(opts, anthropicoption.WithMaxRetries(0))
	}
	sdk := anthropic.NewClient(opts...)
	return func(ctx context.Context) error {
		_, err := sdk.Messages.New(ctx, anthropic.MessageNewParams{
			Model: "m", MaxTokens: 10, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
		})
		return err
	}
}

func geminiContent(t *testing.T, url string, client *http.Client, ownRetries bool) call {
	cfg := &genai.ClientConfig{APIKey: dummyKey, Backend: genai.BackendGeminiAPI, HTTPClient: client, HTTPOptions: genai.HTTPOptions{BaseURL: url}}
	if ownRetries {
		cfg.HTTPOptions.RetryOptions = &genai.HTTPRetryOptions{}
	}
	sdk, err := genai.NewClient(t.Context(), cfg)
	require.NoError(t, err)
	return func(ctx context.Context) error {
		_, err := sdk.Models.GenerateContent(ctx, "m", genai.Text("hi"), nil)
		return err
	}
}

func newGitHub(t *testing.T, url string, client *http.Client) *github.Client {
	sdk, err := github.NewClient(github.WithHTTPClient(client), github.WithURLs(&url, &url), github.WithAuthToken(dummyKey))
	require.NoError(t, err)
	return sdk
}

func gitHubRepository(t *testing.T, url string, client *http.Client, _ bool) call {
	sdk := newGitHub(t, url, client)
	return func(ctx context.Context) error {
		_, _, err := sdk.Repositories.Get(ctx, "owner", "name")
		return err
	}
}

func connectTo(method string) newClient {
	return func(_ *testing.T, url string, client *http.Client, _ bool) call {
		sdk := connect.NewClient[wrapperspb.StringValue, wrapperspb.StringValue](client, url+method)
		return func(ctx context.Context) error {
			_, err := sdk.CallUnary(ctx, connect.NewRequest(wrapperspb.String("hi")))
			return err
		}
	}
}

func twirpMakeHat(_ *testing.T, url string, client *http.Client, _ bool) call {
	sdk := example.NewHaberdasherJSONClient(url, client)
	return func(ctx context.Context) error {
		_, err := sdk.MakeHat(ctx, &example.Size{Inches: 7})
		return err
	}
}

func newDynamoDB(url string, client *http.Client, ownRetries bool) *dynamodb.Client {
	opts := dynamodb.Options{
		Region: "local", BaseEndpoint: &url, HTTPClient: client,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: dummyKey, SecretAccessKey: dummyKey}, nil
		}),
	}
	if !ownRetries {
		opts.Retryer = aws.NopRetryer{}
	}
	return dynamodb.New(opts)
}

var item = map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: "1"}}

func dynamoDBGet(_ *testing.T, url string, client *http.Client, ownRetries bool) call {
	sdk := newDynamoDB(url, client, ownRetries)
	return func(ctx context.Context) error {
		_, err := sdk.GetItem(ctx, &dynamodb.GetItemInput{TableName: new("table"), Key: item})
		return err
	}
}

func dynamoDBUpdate(_ *testing.T, url string, client *http.Client, ownRetries bool) call {
	sdk := newDynamoDB(url, client, ownRetries)
	return func(ctx context.Context) error {
		_, err := sdk.UpdateItem(ctx, &dynamodb.UpdateItemInput{TableName: new("table"), Key: item, UpdateExpression: new("ADD n :one")})
		return err
	}
}

// azureGet does what each of Azure's generated clients does.
func azureGet(_ *testing.T, url string, client *http.Client, ownRetries bool) call {
	opts := &azpolicy.ClientOptions{Transport: client}
	if !ownRetries {
		opts.Retry.MaxRetries = -1
	}
	pipeline := azruntime.NewPipeline("test", "v1.0.0", azruntime.PipelineOptions{}, opts)
	return func(ctx context.Context) error {
		req, err := azruntime.NewRequest(ctx, http.MethodGet, url+"/container/blob")
		if err != nil {
			return err
		}
		resp, err := pipeline.Do(req)
		if err != nil || azruntime.HasStatusCode(resp, http.StatusOK) {
			return err
		}
		return azruntime.NewResponseError(resp)
	}
}
