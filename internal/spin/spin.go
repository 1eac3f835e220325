// Package spin lets some microseconds pass without giving up the processor, which in a busy process costs milliseconds.
package spin

// For turns an empty loop. Were a compiler to drop that, only speed would suffer.
func For(turns int) {
	for range turns {
	}
}

// BackOff follows a lost race for a cache line. Two goroutines that trade one get less done than one alone,
// so the loser leaves it alone for a while.
func BackOff() { For(16000) }
