---
# The same policy as policy.yaml.
Preset: Interactive
max_attempts: "4"
attempt-timeout: 1500 ms  # A comment.
hedge_after:
hold: OFF
backoff: {multiplier: '1.5', spread: FULL}
actions:
  aborted: Retry
  14: retry_longer
rules:
- methods: [POST /v1/search, /v1/café/*]
  protocol: HTTP
  idempotent: yes
  at_most_once: no
- <<: {max_elapsed: 10 minutes}
  methods: sync-*
  max_attempts: Unlimited
limits:
- {name: tokens, key: '007', count: 2_000_000, per: 60s, weighted: True}
