package main

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// Each Go contender gets a process to itself for each shape. The runtime never frees a goroutine's
// descriptor, so in a shared process one contender's goroutines would change the cost and the
// pace of garbage collection for all that came after it.

// childVariable holds the job of a child process, as JSON.
const childVariable = "EXECUTOR_BENCH_JOB"

// trialTimeout ends a contender that waits for a task it has lost.
const trialTimeout = 2 * time.Minute

type job struct {
	Plan           plan
	Row, Contender int
}

// serve is the child's side: it answers each request with a sample.
func serve(encodedJob string, in io.Reader, out io.Writer) error {
	var j job
	if err := json.Unmarshal([]byte(encodedJob), &j); err != nil {
		return fmt.Errorf("%s: %w", childVariable, err)
	}
	r := allRows(j.Plan.suites())[j.Row]
	for requests := json.NewDecoder(in); requests.More(); {
		var req request
		if err := requests.Decode(&req); err != nil {
			return err
		}
		s, err := runTrial(r.shape, r.contenders[j.Contender], req)
		if err != nil {
			return err
		}
		if err := json.NewEncoder(out).Encode(s); err != nil {
			return err
		}
	}
	return nil
}

// A referee gives the contenders their turns.
type referee struct {
	*options
	spinsPerMicro float64
	jvm           *jvm // nil without java
}

type entrant struct {
	name    string
	play    func(req request, warmUp bool) (sample, error)
	figures map[figure][]float64
}

// measure fills in r.medians. Round 0 warms up, and yields the peak memory, since watching
// that would disturb a timed run.
func (ref *referee) measure(r *row, index int) error {
	var entrants []entrant
	for i, c := range r.contenders {
		e := entrant{name: c.name, figures: map[figure][]float64{}}
		switch {
		case !ref.includes(c), isJDK(c) && ref.jvm == nil:
			continue
		case isJDK(c):
			e.play = func(req request, warmUp bool) (sample, error) {
				return ref.jvm.play(r.shape, req, warmUp && !ref.Quick)
			}
		case c.role == ours && ref.cpuProfile != "": // here, where the profiler is
			e.play = func(req request, _ bool) (sample, error) { return runTrial(r.shape, c, req) }
		default:
			child, err := startChild(job{ref.plan, index, i})
			if err != nil {
				return err
			}
			defer child.kill()
			e.play = func(req request, _ bool) (sample, error) { return child.ask(string(must(json.Marshal(req)))) }
		}
		entrants = append(entrants, e)
	}

	rounds := ref.rounds
	if r.maxRounds > 0 {
		rounds = min(rounds, r.maxRounds)
	}
	for round := range rounds + 1 {
		req := request{ref.spinsPerMicro, round == 0 || slices.Contains(r.shown, peak)}
		for turn := range entrants {
			e := entrants[(round+turn)%len(entrants)]
			s, err := e.play(req, round == 0)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", e.name, r.id, err)
			}
			for f, value := range s {
				if round > 0 || f == peak {
					e.figures[f] = append(e.figures[f], value)
				}
			}
		}
	}
	r.medians = map[string]sample{}
	for _, e := range entrants {
		r.medians[e.name] = sample{}
		for f, values := range e.figures {
			r.medians[e.name][f] = quantile(values, 0.5)
		}
	}
	return nil
}

func (ref *referee) close() {
	if ref.jvm != nil {
		ref.jvm.kill()
	}
}

// A process answers each line it reads with a line of JSON.
type process struct {
	cmd *exec.Cmd
	in  io.Writer
	out *bufio.Reader
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &process{cmd, in, bufio.NewReader(out)}, cmd.Start()
}

func startChild(j job) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childVariable+"="+string(must(json.Marshal(j))))
	return startProcess(cmd)
}

func (p *process) ask(line string) (s sample, err error) {
	if _, err := fmt.Fprintln(p.in, line); err != nil {
		return nil, err
	}
	err = p.read(&s)
	return s, err
}

func (p *process) read(answer any) error {
	watchdog := time.AfterFunc(trialTimeout, func() { _ = p.cmd.Process.Kill() })
	line, err := p.out.ReadBytes('\n')
	if !watchdog.Stop() {
		return fmt.Errorf("no answer in %v", trialTimeout)
	}
	if err != nil {
		return fmt.Errorf("its process ended: %w", errors.Join(p.cmd.Wait(), err))
	}
	return json.Unmarshal(line, answer)
}

func (p *process) kill() {
	// Both fail only because the process has ended, as intended.
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

//go:embed JdkPool.java
var javaSource []byte

// A jvm runs JdkPool.java. One serves every shape, so that it stays warm.
type jvm struct {
	*process
	version string
	warm    bool
}

// startJVM returns nil if java is not installed.
func startJVM() (*jvm, error) {
	java, err := exec.LookPath("java")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, "JdkPool.java")
	if err := os.WriteFile(source, javaSource, 0o600); err != nil {
		return nil, err
	}
	// Without a floor the heap would shrink at the collection between runs, and regrow on the clock.
	p, err := startProcess(exec.Command(java, "-Xms1g", source))
	if err != nil {
		return nil, err
	}
	j := &jvm{process: p}
	if err := p.read(&j.version); err != nil {
		p.kill()
		return nil, fmt.Errorf("java (leave it out with -only): %w", err)
	}
	return j, nil
}

func (j *jvm) play(s shape, req request, warmUp bool) (sample, error) {
	var repeatFor time.Duration
	if warmUp {
		repeatFor = 300 * time.Millisecond
		if !j.warm {
			repeatFor, j.warm = 2*time.Second, true
		}
	}
	return j.ask(fmt.Sprint(s.tasks, s.producers, s.workers, s.capacity, s.pools,
		req.spins(s.compute), s.oneIn, repeatFor.Nanoseconds()))
}
