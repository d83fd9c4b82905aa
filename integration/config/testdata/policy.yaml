preset: interactive
maxAttempts: 4
attemptTimeout: 1.5s
hold: off
backoff:
  multiplier: 1.5
  spread: full
actions:
  ABORTED: retry
  UNAVAILABLE: retryLonger
rules:
  - methods: ["POST /v1/search", "/v1/café/*"]
    protocol: http
    idempotent: true
  - methods:
      - sync-*
    maxAttempts: unlimited
    maxElapsed: 10m
limits:
  - name: tokens
    key: "007"
    count: 2000000
    per: 1m
    weighted: true
