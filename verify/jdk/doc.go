// Package jdk checks the pool against traces of the JDK's ThreadPoolExecutor.
//
// Recorder.java drives the real executor with seeded random steps and writes the state at rest
// after each to testdata/traces.txt; its class comment gives the format. The tests replay the
// steps on a fake clock and need no Java. To record again, with JDK 17 or later on the path:
//
//	go generate ./jdk
package jdk

//go:generate java Recorder.java testdata/traces.txt
