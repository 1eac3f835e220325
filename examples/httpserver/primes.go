package main

import "context"

// countPrimes stands for any work that needs a processor. It stops soon after ctx ends.
func countPrimes(ctx context.Context, below int) (int, error) {
	count := 0
	for n := 2; n < below; n++ {
		if n%1024 == 0 && ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		if isPrime(n) {
			count++
		}
	}
	return count, nil
}

func isPrime(n int) bool {
	for divisor := 2; divisor*divisor <= n; divisor++ {
		if n%divisor == 0 {
			return false
		}
	}
	return true
}
