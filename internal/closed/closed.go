// Package closed holds the one error that every public package offers as its ErrClosed, so that errors.Is finds it under
// any of those names.
package closed

import "errors"

// Err ends a sentence such as "the pool is ...".
var Err = errors.New("closed")
