package main

import (
	"fmt"
	"io"
)

// lines is the display for a file or a pipe.
type lines struct {
	w     io.Writer
	score score
}

const heading = `                  ------------ fixed -------------  ----------- adaptive -----------
  time  capacity  limit  good/s  refused/s  late/s  limit  good/s  refused/s  late/s
`

func (l *lines) show(s sample) error {
	columns := func(r reading) string {
		return fmt.Sprintf("%5.0f  %6.0f  %9.0f  %6.0f", r.limit, r.goodput, r.refused, r.timedOut)
	}
	text := fmt.Sprintf("%5.1fs  %8d  %s  %s\n", s.elapsed.Seconds(), s.capacity, columns(s.fixed), columns(s.adaptive))
	if l.score.possible == 0 {
		text = heading + text
	}
	l.score.add(s)
	_, err := io.WriteString(l.w, text)
	return err
}

func (l *lines) close() error {
	if l.score.possible == 0 {
		return nil
	}
	_, err := fmt.Fprintf(l.w, "Of the possible goodput, the fixed pool had %.0f%% and the adaptive pool %.0f%%.\n",
		l.score.percent(l.score.fixed), l.score.percent(l.score.adaptive))
	return err
}
