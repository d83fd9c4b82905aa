package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

func runAgainst(t *testing.T, api *standIn, prompts []string) (answers, progress string, err error) {
	server := retrytest.NewHTTP(t, retrytest.Handler(api))
	var out, log strings.Builder
	b := batch{url: server.URL + "/v1", key: "dummy", model: "m", workers: 40, base: server.Transport(), answers: &out, progress: &log}
	err = b.run(t.Context(), prompts)
	return out.String(), log.String(), err
}

func TestPromptOverTheLimitFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, progress, err := runAgainst(t, newStandIn(1, 500, 100), []string{"short", " ", strings.Repeat("long ", 100)})
		require.EqualError(t, err, "1 of 2 prompts failed")
		assert.Contains(t, answers, `{"line":1,"answer":"Because."`)
		assert.Contains(t, answers, `{"line":3,"error":`)
		assert.Contains(t, progress, "2 requests on 2 prompts")
	})
}

func TestARealEndpointGetsNoMadeUpPrompts(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "dummy")
	require.ErrorContains(t, run(t.Context(), []string{"-url", "http://127.0.0.1:0"}), "needs -prompts")
}
