package httptransport

import (
	"context"
	"slices"
	"strings"
)

// Credential implements retry.Request. It joins the parts of the request that say who is calling,
// and leaves out those that change with each request. Cookies often change, so they count only if
// there is nothing else.
func (r *request) Credential(context.Context) string {
	var parts, cookies []string
	for name, values := range r.Header {
		name = strings.ToLower(name)
		for _, value := range values {
			switch {
			case name == "authorization":
				parts = append(parts, name+":"+signer(value))
			case name == "cookie":
				cookies = append(cookies, value)
			case isCredentialHeader(name):
				parts = append(parts, name+":"+value)
			}
		}
	}
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		switch strings.ToLower(parameterName(pair)) {
		case "key", "api_key", "api-key", "apikey", "access_token", "x-amz-credential", "x-goog-credential":
			parts = append(parts, pair)
		}
	}
	if r.URL.User != nil {
		parts = append(parts, r.URL.User.String())
	}
	if len(parts) == 0 {
		parts = cookies
	}
	slices.Sort(parts)
	return strings.Join(parts, "\n")
}

func isCredentialHeader(name string) bool {
	switch name {
	case "x-goog-user-project", "ocp-apim-subscription-key", "x-auth-token", "x-auth-key", "x-access-token",
		"x-api-token", "private-token", "x-vault-token", "x-shopify-access-token", "x-functions-key":
		return true
	}
	return strings.HasSuffix(name, "api-key") || strings.HasSuffix(name, "apikey") || strings.HasSuffix(name, "api_key")
}

// signer reduces an Authorization value that signs each request afresh to the
// part that names the signer. It returns any other value whole.
func signer(authorization string) string {
	scheme, rest, _ := strings.Cut(authorization, " ")
	switch strings.ToLower(scheme) {
	case "bearer", "basic":
		return authorization
	case "sharedkey", "sharedkeylite", "aws": // Azure Storage and old S3: "account:signature"
		account, _, _ := strings.Cut(rest, ":")
		return account
	}
	var names []string
	for parameter := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == ',' || r == ' ' || r == '&' }) {
		switch name, _, _ := strings.Cut(parameter, "="); strings.ToLower(name) {
		// Signature Version 4 and its kin, Digest, OAuth 1, HTTP Signatures, Hawk
		case "credential", "username", "oauth_consumer_key", "oauth_token", "keyid", "id":
			names = append(names, parameter)
		}
	}
	if len(names) == 0 {
		return authorization
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}
