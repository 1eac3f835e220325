// Package tests checks the library through its public API, mostly on the fake clock of testing/synctest.
package tests
