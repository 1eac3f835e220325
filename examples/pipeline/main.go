// Pipeline reads lines of text, looks each one up in an HTTP service, and writes
// the results in input order, as one JSON object for each line.
//
//	go run . [-rate N] [-batch N] [FILE]
//
// It reads standard input if there is no FILE, and starts the service itself on a loopback port.
// After Ctrl-C it finishes the lines that it has read, and a second Ctrl-C aborts.
// The exit status is 1 after an error, 2 for wrong arguments, and 130 after Ctrl-C.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
)

func main() {
	var limits limits
	flag.IntVar(&limits.rate, "rate", 200, "requests in a second, retries included (1 or more)")
	flag.IntVar(&limits.batch, "batch", 100, "the most results in one write (1 or more)")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: pipeline [-rate N] [-batch N] [FILE]\n"+
			"Looks up each line of FILE or standard input, and writes the results in order as JSON.\n"+
			"A line may have up to %d bytes.\n", maxLineBytes)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 1 || limits.rate < 1 || limits.batch < 1 {
		flag.Usage()
		os.Exit(2)
	}

	con := &console{stdout: os.Stdout, stderr: os.Stderr}
	input, err := openInput(flag.Args())
	if err != nil {
		con.report(err)
		os.Exit(1)
	}
	// The progress line would overwrite what the user is typing.
	con.showsProgress = isTerminal(os.Stderr) && !isTerminal(input)
	os.Exit(run(untilCtrlC(con), input, limits, con))
}

func openInput(args []string) (*os.File, error) {
	if len(args) == 0 || args[0] == "-" {
		return os.Stdin, nil
	}
	return os.Open(args[0])
}

// untilCtrlC returns a context that ends at the first Ctrl-C, once the user has been told what happens next.
func untilCtrlC(con *console) context.Context {
	signaled, stopCatching := signal.NotifyContext(context.Background(), os.Interrupt)
	reading, stopReading := context.WithCancel(context.Background())
	context.AfterFunc(signaled, func() {
		stopCatching() // A second Ctrl-C now kills the process.
		con.say("finishing the lines already read; press Ctrl-C again to abort")
		stopReading()
	})
	return reading
}

// run processes input until that or the context ends, and returns the exit status.
func run(reading context.Context, input io.Reader, limits limits, con *console) int {
	defer con.eraseProgress()
	service, err := startService()
	if err != nil {
		con.report(err)
		return 1
	}
	defer service.Close()
	client := newClient(service.url)

	// Ctrl-C ends only the source. If it ended the pipeline's context, the lines on their way would be lost.
	err = enrich(context.Background(), readLines(reading, input), client.lookUp, con.write, limits)
	switch {
	case err != nil:
		con.report(err)
		return 1
	case reading.Err() != nil:
		con.say(fmt.Sprintf("interrupted after line %d", con.lastLine))
		return 130
	}
	return 0
}
