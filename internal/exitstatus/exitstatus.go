// Package exitstatus ties errors to process exit statuses.
package exitstatus

import (
	"errors"
	"fmt"
)

// The statuses of ta-launch and of cudaenv.Main.
const (
	Failure = 1
	Usage   = 2 // a bad flag or setting
)

type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// WithStatus returns err marked so that Status gives status for it. It returns nil for nil.
func WithStatus(status int, err error) error {
	if err == nil {
		return nil
	}
	return statusError{err, status}
}

// Usagef formats an error that calls for the status Usage.
func Usagef(format string, args ...any) error { return statusError{fmt.Errorf(format, args...), Usage} }

// Status returns the exit status that err calls for: 0 for nil, and Failure unless it is marked.
func Status(err error) int {
	var marked statusError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &marked):
		return marked.status
	}
	return Failure
}
