// Package docs holds the manual's snippets, as Examples with checked output, and
// the tests that keep the repository's Markdown in step with its code. It is a
// module of its own so that the recipes' dependencies stay out of the library's.
package docs
