// Package simulation puts a pool in front of a simulated dependency, on the fake clock of testing/synctest,
// and counts the requests that are answered in time. That clock needs a test, so the commands are those of go test:
//
//	go test -C bench/simulation                                   # a slice, held to the targets
//	go test -C bench/simulation -timeout 0 -report 5000-5199      # every contender on those seeds, as Markdown
//	go test -C bench/simulation -report 1-200 -only Adaptive -each # one line for each scenario
//	go test -C bench/simulation -report 17-17 -only Adaptive -trace # the limit over time
//	go test -C bench/simulation -chart ../../docs/overload.svg
//
// Seeds below 5000 were used to tune the pool. The others are kept for measuring it.
package simulation
