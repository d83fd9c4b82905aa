// Package sdks runs vendors' real clients against scripted local servers, with
// their own retries and with this library's.
package sdks
