// Package compat holds today's code to two promises about the last release: its
// names keep working, and what it made is taken over undisturbed. Run it with
// make test-compat. The script scripts/released-source names the release.
package compat
