// Package guides follows the guides in docs/guides on a copy of the checkout, and tries the result.
package guides
