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

// UnmarshalJSON lays a policy from a file over c. Keys are the fields' names in
// camelCase or snake_case, durations are strings such as "1.5s", and constants
// go by name. With "preset": "interactive" it first sets what [Interactive] sets.
//
// Fields that the file does not mention keep their values, and a list replaces
// the whole list. An unknown key, or a value that [New] would reject, leaves c
// unchanged and gets an error that names its place, such as rules[2].timeout.
//
// In a struct of your own, give the Config a field name. An anonymous field's
// methods would read and write the whole struct as a Config.
func (c *Config) UnmarshalJSON(data []byte) error { return c.read(document.ParseJSON(data)) }

// UnmarshalYAML is [Config.UnmarshalJSON] for YAML libraries to call.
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
