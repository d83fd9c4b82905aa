// Package fuzz holds the root module's fuzz targets. The contrib modules keep
// their own. Their seeds run with the other tests, and .ci/fuzz explores with each
// target in turn:
//
//	.ci/fuzz 10s
package fuzz
