package retry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/configfile"
	"github.com/retry/retry/internal/document"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

var fileFormat = configfile.Format{
	Unlimited: Unlimited,
	Names: map[any]string{
		policy.Stop: "stop", policy.Retry: "retry", policy.RetryLonger: "retryLonger",
		quota.HoldWait: "wait", quota.HoldFailFast: "failFast", quota.HoldOff: "off",
		backoff.Additive: "additive", backoff.Full: "full", backoff.Equal: "equal",
		backoff.Proportional: "proportional", backoff.None: "none",
		Func: "func", HTTP: "http", GRPC: "grpc", MCP: "mcp",
	},
}

// UnmarshalJSON sets the fields of c that the JSON mentions:
//
//	{"maxAttempts": 4, "attemptTimeout": "1.5s", "actions": {"ABORTED": "retry"}}
//
// Keys are the fields' names, in any case and with or without "_" or "-". Numbers and booleans may be
// quoted. A duration is a string with a unit, of which the largest is the hour. These keys take names:
//
//	preset       interactive, to set first what [Interactive] sets
//	maxAttempts  unlimited, or a number
//	actions      stop, retry or retryLonger, for each code's name or number
//	hold         wait, failFast or off
//	spread       additive, full, equal, proportional or none
//	protocol     func, http, grpc or mcp
//
// A field keeps its value if its key is absent or null, and so do the parts of backoff, budget and
// actions. A list replaces the whole list. methods may be a single string.
//
// An unknown or repeated key, or a value that [New] would reject, leaves c unchanged. The error
// names its place, such as rules[2].timeout. If you call UnmarshalJSON directly, it also skips a
// byte order mark and gives the line and column of bad syntax.
//
// In a struct of your own, give the Config a field name. If it is embedded, this method takes over
// the decoding of the whole struct.
func (c *Config) UnmarshalJSON(data []byte) error { return c.read(document.ParseJSON(data)) }

// UnmarshalYAML is [Config.UnmarshalJSON] for YAML libraries to call. It is tested with
// gopkg.in/yaml.v2 and v3, go.yaml.in/yaml, goccy/go-yaml and sigs.k8s.io/yaml.
//
// yaml.v2 and sigs.k8s.io/yaml take the last of a repeated key, unless you use UnmarshalStrict.
// yaml.v2 also zeroes the whole Config for a key with nothing under it, so with that library, set
// functions and the Logger after decoding.
func (c *Config) UnmarshalYAML(unmarshal func(any) error) error {
	var data any
	if err := unmarshal(&data); err != nil {
		return err
	}
	return c.read(document.New(data))
}

// MarshalJSON writes the fields that are not zero, but no function, Logger,
// Clock or LimitStore. It fails for a Config that could not be read back.
func (c Config) MarshalJSON() ([]byte, error) {
	data, err := c.MarshalYAML()
	if err != nil {
		return nil, err
	}
	return json.Marshal(data)
}

// MarshalYAML is [Config.MarshalJSON] for YAML libraries to call.
func (c Config) MarshalYAML() (any, error) {
	data := fileFormat.Write(reflect.ValueOf(c))
	if err := new(Config).read(document.New(data)); err != nil {
		return nil, err
	}
	return data, nil
}

func (c *Config) read(file document.Value) error {
	next := *c
	dst := reflect.ValueOf(&next).Elem()
	given, _ := file.Fields("preset")
	if preset := given["preset"]; preset.IsSet() && preset.OneOf("interactive") == 0 {
		fileFormat.Read(document.New(fileFormat.Write(reflect.ValueOf(Interactive()))), dst)
	}
	fileFormat.Read(file, dst, "preset")
	if err := file.Err(); err != nil {
		return fmt.Errorf("retry: %w", err)
	}
	if _, err := New(next); err != nil {
		return withFileKeys(err)
	}
	*c = next
	return nil
}

// withFileKeys respells the field that an error from New starts with, so that
// Config.Rules[2].Timeout becomes rules[2].timeout.
func withFileKeys(err error) error {
	place, problem, _ := strings.Cut(strings.TrimPrefix(err.Error(), "retry: Config."), " ")
	keys := strings.Split(place, ".")
	for i, field := range keys {
		keys[i] = configfile.Key(field)
	}
	return fmt.Errorf("retry: %s %s", strings.Join(keys, "."), problem)
}
