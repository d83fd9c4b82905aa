package policy

import (
	"net/http"
	"strings"
)

// knownRead is a call that is safe to repeat though its verb and name don't say so.
// It goes by what is sent, not by the host, so it works through gateways.
type knownRead struct {
	// The path contains within, and ends with one of ends.
	within string
	ends   []string
	// If the path is too common to go by, this header must start with value.
	header, value string
}

// knownPosts has the reads among POSTs. Model inference counts, as each vendor's
// own client repeats it.
var knownPosts = []knownRead{
	// OpenAI, the many services that copy its paths, and Azure OpenAI.
	{ends: []string{"/chat/completions", "/v1/completions", "/v1/embeddings"}},
	{within: "/openai/", ends: []string{"/completions", "/embeddings", "/responses"}},
	{ends: []string{"/responses", "/responses/input_tokens", "/moderations", "/completions", "/embeddings"}, header: "User-Agent", value: "OpenAI/"},
	// Anthropic.
	{ends: []string{"/v1/messages/count_tokens"}},
	{ends: []string{"/v1/messages", "/v1/complete"}, header: "Anthropic-Version"},
	// Gemini and Vertex AI.
	{within: "/v1", ends: []string{
		":generateContent", ":streamGenerateContent", ":countTokens", ":computeTokens", ":embedContent", ":batchEmbedContents",
		":predict", ":rawPredict", ":streamRawPredict",
	}},
	// Amazon Bedrock.
	{within: "/model/", ends: []string{"/invoke", "/invoke-with-response-stream", "/converse", "/converse-stream", "/count-tokens"}, header: "Amz-Sdk-Request"},
	// Google's Developer Knowledge API.
	{within: "/v1", ends: []string{":answerQuery"}},
}

// knownRPCs has the reads among gRPC methods.
var knownRPCs = []knownRead{
	{within: "/grpc.health.v1.Health/", ends: []string{"/Check", "/Watch"}},
	{within: "/grpc.reflection.", ends: []string{"/ServerReflectionInfo"}},
	// Gemini and Vertex AI.
	{within: "/google.", ends: []string{
		"/GenerateContent", "/StreamGenerateContent", "/CountTokens", "/ComputeTokens", "/EmbedContent", "/BatchEmbedContents",
		"PredictionService/Predict", "PredictionService/RawPredict", "PredictionService/StreamRawPredict",
	}},
	// Google's Developer Knowledge API.
	{within: "/google.developers.knowledge.", ends: []string{"/AnswerQuery"}},
	{ends: []string{"DeveloperKnowledge/AnswerQuery"}},
}

// ToolEffect returns the effect of an MCP tool that has no annotations. A tool's
// name follows no convention, so only those of known services are reads.
func ToolEffect(name string) Effect {
	switch name {
	case "search_documents", "get_documents", "answer_query": // Google's Developer Knowledge API.
		return Read
	}
	return Write
}

func isKnownRead(table []knownRead, path string, header http.Header) bool {
	for i := range table {
		row := &table[i]
		for _, end := range row.ends {
			if strings.HasSuffix(path, end) && strings.Contains(path, row.within) && row.fits(header) {
				return true
			}
		}
	}
	return false
}

func (r *knownRead) fits(header http.Header) bool {
	for name, values := range header {
		if strings.EqualFold(name, r.header) && strings.HasPrefix(first(values), r.value) {
			return true
		}
	}
	return r.header == ""
}
