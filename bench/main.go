// Bench compares executor with other Go pools, the standard library and the JDK, and prints the
// results as Markdown. It needs a Unix system, and includes the JDK where java is on the PATH.
//
//	go run -C bench .                                  # everything: a few minutes
//	go run -C bench . -list                            # the names that -run matches
//	go run -C bench . -run '^execute/' -only 'executor|channel'
//	go run -C bench . -run '^futures/' -only executor -cpuprofile cpu.prof
//	go run -C bench . -random 7                        # shapes that nothing was tuned on
//
// With -C, relative file names are relative to bench/. The exit status is 1 if a task did not run
// exactly once; a missed target is only reported.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
)

type options struct {
	plan
	run, only         regexp.Regexp
	rounds            int
	list              bool
	cpuProfile, chart string
}

func main() {
	log.SetFlags(0)
	var err error
	if job, ok := os.LookupEnv(childVariable); ok {
		err = serve(job, os.Stdin, os.Stdout)
	} else {
		err = run(os.Args[1:], os.Stdout)
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseOptions(args []string) (*options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(&o.run, "run", regexp.MustCompile(""), "measure the shapes whose name matches this `regexp`")
	flags.TextVar(&o.only, "only", regexp.MustCompile(""), "measure the contenders whose name matches this `regexp`")
	flags.IntVar(&o.rounds, "rounds", 5, "timed runs of each contender on each shape")
	flags.BoolVar(&o.list, "list", false, "print the names of the shapes and stop")
	flags.BoolVar(&o.Quick, "quick", false, "one round at tiny sizes: a smoke test, not a measurement")
	flags.Uint64Var(&o.Seed, "random", 0, "draw fresh shapes from this `seed` (not 0)")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of executor's runs to this `file`")
	flags.StringVar(&o.chart, "chart", "", "write an SVG chart of the execute/NewFixed shapes to this `file`")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: select shapes with -run", flags.Arg(0))
	}
	if o.rounds < 1 {
		return nil, fmt.Errorf("-rounds is %d, want at least 1", o.rounds)
	}
	if o.Quick {
		o.rounds = 1
	}
	return &o, nil
}

func run(args []string, out io.Writer) (err error) {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	suites := o.suites()
	rows := allRows(suites)
	selected := slices.DeleteFunc(slices.Clone(rows), func(r *row) bool {
		return !o.run.MatchString(r.id) || !slices.ContainsFunc(r.contenders, o.includes)
	})
	if len(selected) == 0 {
		return fmt.Errorf("nothing matches -run %q and -only %q: see -list", &o.run, &o.only)
	}
	if o.list {
		for _, r := range selected {
			fmt.Fprintln(out, r.id)
		}
		return nil
	}
	if o.chart != "" && !slices.ContainsFunc(selected, charted) {
		return errors.New("-chart needs the execute/NewFixed shapes, which -run leaves out")
	}

	ref := referee{options: o, spinsPerMicro: calibrateSpin()}
	defer ref.close()
	if o.cpuProfile != "" {
		stop, startErr := startProfile(o.cpuProfile)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}

	if slices.ContainsFunc(selected, func(r *row) bool { return slices.ContainsFunc(r.contenders, isJDK) }) && o.includes(jdk) {
		if ref.jvm, err = startJVM(); err != nil {
			return err
		}
	}
	printHeader(out, args, o, ref.jvm)
	for _, s := range suites {
		for _, r := range s.rows {
			if !slices.Contains(selected, r) {
				continue
			}
			if err := ref.measure(r, slices.Index(rows, r)); err != nil {
				return err
			}
		}
		printSuite(out, s)
	}
	printTargets(out, rows)
	if o.chart != "" {
		return writeChart(o.chart, rows)
	}
	return nil
}

func (o *options) includes(c contender) bool { return o.only.MatchString(c.name) }

func startProfile(path string) (stop func() error, _ error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
