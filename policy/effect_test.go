package policy_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/policy"
)

// effectOfPost takes a path, which "Name: value" may follow after a space.
func effectOfPost(line, body string) policy.Effect {
	path, field, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(http.MethodPost, path, nil)
	if name, value, ok := strings.Cut(field, ": "); ok {
		req.Header.Set(name, value)
	}
	return policy.HTTPEffect(req, func() []byte { return []byte(body) })
}

func TestReadsThatArePOSTs(t *testing.T) {
	for _, line := range []string{
		"/acme.shop.v1.Orders/GetOrder", "/api/acme.shop.v1.Orders/ListOrders", "/twirp/Orders/DescribeOrder", "/twirp/acme.Orders/LookupOrder",
		"/Orders/SearchOrders Connect-Protocol-Version: 1", "/Orders/getOrder Content-Type: application/grpc-web+proto", "/grpc.health.v1.Health/Check",
		"/v1/documents:batchGet", "/v1beta1/projects/p/topics/t:getIamPolicy", "/v1/projects/p:lookup", "/v1:answerQuery", "/gateway/v1alpha:answerQuery",
		"/v1/chat/completions", "/openai/deployments/gpt/embeddings?api-version=1", "/v1/completions", "/v1/embeddings",
		"/v1/responses User-Agent: OpenAI/Go 3.0", "/v1/messages Anthropic-Version: 2023-06-01", "/v1/messages/count_tokens",
		"/v1beta/models/gemini:generateContent", "/v1beta/models/gemini:streamGenerateContent?alt=sse", "/v1/models/m:countTokens",
		"/model/claude/converse Amz-Sdk-Request: attempt=1",
	} {
		assert.Equal(t, policy.Read, effectOfPost(line, ""), line)
	}
	for _, line := range []string{
		"/", "/list", "/shop/list", "/Account/ListItem", "/search", "/acme.shop.v1.Orders/CheckOut", "/acme.shop.v1.Orders/GetOrCreateCart",
		"/twirp/Orders/Listen", "/users/jo.smith/list", "/keys/user:list", "/v1/keys/user%3Alist", "/v1/jobs/7:cancel", "/v1/streams/user:search-history", "/v1/locks:getAndSet",
		"/v1/messages", "/v1/responses", "/v1/messages/batches Anthropic-Version: 2023-06-01", "/v1/chat/completions/abc", "/courses/7/completions",
		"/courses/api/v1/completions", "/model/car/invoke", "/faq.Answers/AnswerQuery",
	} {
		assert.Equal(t, policy.Write, effectOfPost(line, ""), line)
	}
	assert.Equal(t, policy.KeyedWrite, effectOfPost("/charges Idempotency-Key: 7", ""))
}

func TestReadsWithOtherNames(t *testing.T) {
	for want, methods := range map[policy.Effect][]string{
		policy.Read: {
			"/a.B/DescribeTable", "/a.B/Lookup", "/a.B/BatchDescribeX", "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch",
			"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
			"/google.developers.knowledge.v1.DeveloperKnowledge/AnswerQuery", "/google.ai.generativelanguage.v1.GenerativeService/GenerateContent",
		},
		policy.Write: {"", "/", "/a.B/", "/a.B/Check", "/a.B/CheckOut", "/a.B/Watch", "/a.B/Described", "/a.B/LookupAndLock", "/a.B/GenerateContent", "/a.B/Batch"},
	} {
		for _, method := range methods {
			assert.Equal(t, want, policy.RPCEffect(method), method)
		}
	}
}

func TestGraphQLQueriesAreReads(t *testing.T) {
	const both = `query A { a } mutation B { b }`
	for _, c := range []struct {
		document, operation string
		read                bool
	}{
		{`{ viewer { login } }`, "", true},
		{"\ufeff# mutation {\n query Q($in: In = {a: 1}) @cached { mutation(text: \"} mutation {\") }", "", true},
		{`fragment F on mutation { a } query { ...F }`, "", true},
		{`query { a(text: """ \""" } mutation { """) }`, "", true},
		{both, "A", true},
		{both, "B", false},
		{both, "", false},
		{both, "C", false},
		{`mutation { query }`, "", false},
		{`mutation query { a }`, "query", false},
		{"# query {\rmutation { a }", "", false},
		{`query A { a(text: "\\") } mutation B { b }`, "", false},
		{`fragment F on T { a } mutation { ...F }`, "", false},
		{`subscription { a }`, "", false},
		{`query { a`, "", false},
		{`INSERT INTO t VALUES (1)`, "", false},
		{``, "", false},
	} {
		body, err := json.Marshal(map[string]string{"query": c.document, "operationName": c.operation})
		require.NoError(t, err)
		assert.Equal(t, c.read, effectOfPost("/api/graphql", string(body)) == policy.Read, c)
	}

	const query, mutation = `{"query":"{ a }","variables":null}`, `{"query":"mutation { a }"}`
	assert.Equal(t, policy.Read, effectOfPost("/graphql", "["+query+","+query+"]"))
	assert.Equal(t, policy.Read, effectOfPost("/query?operationName=Me", `{"query":"query Me { a }"}`))
	assert.Equal(t, policy.Write, effectOfPost("/query", `{"query":"{call charge(42)}"}`))
	assert.Equal(t, policy.Write, effectOfPost("/graphql?operationName=B", `{"query":"query A { a } mutation B { b }","operationName":"A"}`))
	assert.Equal(t, policy.Read, effectOfPost("/ Content-Type: application/graphql", "{ a }"))
	assert.Equal(t, policy.Write, effectOfPost("/graphql", "["+query+","+mutation+"]"))
	assert.Equal(t, policy.Write, effectOfPost("/graphql", `{"extensions":{"persistedQuery":{"sha256Hash":"ab"}}}`))
	assert.Equal(t, policy.Write, effectOfPost("/graphql?query=mutation%7Ba%7D", query))
	assert.Equal(t, policy.Write, effectOfPost("/saved-searches", query))
}
