package main

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

func TestBatchKeepsToLimitsThatItWasNeverTold(t *testing.T) {
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) {
			const perMinute = 60_000
			start := time.Now()
			answers, progress, err := runAgainst(t, newStandIn(seed, 500, perMinute), madeUpPrompts(seed, 600))
			require.NoError(t, err)
			assert.Equal(t, 600, strings.Count(answers, "Because."))
			assert.Contains(t, progress, "of 600 done")

			var (
				tokens, requests, refused int
				took                      string
			)
			_, err = fmt.Sscanf(progress[strings.LastIndex(progress, "spent"):],
				"spent %d tokens and %d requests on 600 prompts in %s %d", &tokens, &requests, &took, &refused)
			require.NoError(t, err)
			ideal := float64(tokens-perMinute) / perMinute // The bucket starts full.
			t.Logf("%d requests, %d refused, %.3f times the ideal time", requests, refused, time.Since(start).Minutes()/ideal)
			assert.Less(t, refused, 150)
			assert.LessOrEqual(t, time.Since(start).Minutes(), 1.1*ideal)
		})
	}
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
