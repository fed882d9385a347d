// Package api defines Hostler's public objects, their defaults and their
// validation. It does no I/O.
package api
