package tests

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/executor/executor"
)

// These benchmarks compare the pool with what the language offers; bench/ has the other libraries.
// Each times b.N tasks from creating a pool to its end. Every task is the same empty function, so
// the allocations reported are the pool's own.

// benchPool runs use on a new pool, and checks that ran tasks had run by its end.
func benchPool(b *testing.B, ran int, use func(*executor.Pool), opts ...executor.Option) {
	b.ReportAllocs()
	p, err := executor.NewFixed(runtime.GOMAXPROCS(0), opts...)
	if err != nil {
		b.Fatal(err)
	}
	use(p)
	benchCheck(b, p.Close())
	if got := p.Stats().Completed; got != uint64(ran) {
		b.Fatalf("%d tasks ran, want %d", got, ran)
	}
}

func benchCheck(b *testing.B, err error) {
	if err != nil {
		b.Error(err)
	}
}

// benchProduce calls submit b.N times, from n goroutines.
func benchProduce(b *testing.B, n int, submit func()) {
	var producers sync.WaitGroup
	for k := range n {
		producers.Go(func() {
			for range (b.N + k) / n {
				submit()
			}
		})
	}
	producers.Wait()
}

// benchContexts runs bench with a context that cannot end and with one that can.
func benchContexts(b *testing.B, bench func(*testing.B, context.Context)) {
	b.Run("Background", func(b *testing.B) { bench(b, context.Background()) })
	b.Run("Cancellable", func(b *testing.B) { bench(b, b.Context()) })
}

func benchTask()                               {}
func benchContextTask(context.Context)         {}
func benchMember(context.Context) error        { return nil }
func benchResult(context.Context) (int, error) { return 1, nil }

func BenchmarkExecute(b *testing.B) {
	// A bound keeps memory flat, however far the producers get ahead.
	execute := func(queue func(int) executor.Queue, capacity int, hooks executor.Hooks) func(*testing.B, int) {
		return func(b *testing.B, producers int) {
			benchPool(b, b.N, func(p *executor.Pool) {
				benchProduce(b, producers, func() { benchCheck(b, p.Execute(benchTask)) })
			}, executor.WithQueue(queue(capacity)), executor.WithPolicy(executor.Block), executor.WithHooks(hooks))
		}
	}
	for _, contender := range []struct {
		name string
		run  func(b *testing.B, producers int)
	}{
		{"LongQueue", execute(executor.NewBoundedQueue, 1<<20, executor.Hooks{})},
		{"ShortQueue", execute(executor.NewBoundedQueue, 1024, executor.Hooks{})},
		{"PriorityQueue", execute(executor.NewPriorityQueue, 1024, executor.Hooks{})},
		{"Hooks", execute(executor.NewBoundedQueue, 1024, executor.Hooks{AfterExecute: func(executor.TaskInfo) {}})},
		{"ChannelPool", benchChannelPool},
		{"Goroutines", benchGoroutines},
	} {
		for _, producers := range []int{1, 100} {
			b.Run(fmt.Sprintf("%s/producers=%d", contender.name, producers), func(b *testing.B) { contender.run(b, producers) })
		}
	}
}

func benchChannelPool(b *testing.B, producers int) {
	b.ReportAllocs()
	tasks := make(chan func(), 1024)
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for task := range tasks {
				task()
			}
		})
	}
	benchProduce(b, producers, func() { tasks <- benchTask })
	close(tasks)
	workers.Wait()
}

func benchGoroutines(b *testing.B, producers int) {
	b.ReportAllocs()
	var tasks sync.WaitGroup
	benchProduce(b, producers, func() { tasks.Go(benchTask) })
	tasks.Wait()
}

func BenchmarkExecuteContext(b *testing.B) {
	benchContexts(b, func(b *testing.B, ctx context.Context) {
		benchPool(b, b.N, func(p *executor.Pool) {
			benchProduce(b, 1, func() { benchCheck(b, p.ExecuteContext(ctx, benchContextTask)) })
		}, executor.WithPolicy(executor.Block))
	})
}

// benchFutures submits a batch of tasks, collects their results, and goes on to the next batch.
func benchFutures[F any](b *testing.B, batch int, submit func() F, get func(F)) {
	futures := make([]F, batch)
	for left := b.N; left > 0; left -= batch {
		futures = futures[:min(batch, left)]
		for i := range futures {
			futures[i] = submit()
		}
		for _, f := range futures {
			get(f)
		}
	}
}

func BenchmarkSubmit(b *testing.B) {
	for _, batch := range []int{1, 1000} {
		b.Run(fmt.Sprintf("batch=%d", batch), func(b *testing.B) {
			benchContexts(b, func(b *testing.B, ctx context.Context) {
				benchPool(b, b.N, func(p *executor.Pool) {
					benchFutures(b, batch, func() *executor.Future[int] {
						f, err := executor.Submit(ctx, p, benchResult)
						if err != nil {
							b.Fatal(err)
						}
						return f
					}, func(f *executor.Future[int]) {
						_, err := f.Get(ctx)
						benchCheck(b, err)
					})
				})
			})
			b.Run("Goroutines", func(b *testing.B) {
				b.ReportAllocs()
				benchFutures(b, batch, func() chan int {
					result := make(chan int, 1)
					go func() { result <- 1 }()
					return result
				}, func(result chan int) { <-result })
			})
		})
	}
}

func BenchmarkGroup(b *testing.B) {
	benchContexts(b, func(b *testing.B, ctx context.Context) {
		benchPool(b, b.N, func(p *executor.Pool) {
			g := executor.NewGroup(p)
			benchProduce(b, 1, func() { g.Go(ctx, benchMember) })
			benchCheck(b, g.Wait(ctx))
		})
	})
}

func BenchmarkMap(b *testing.B) {
	benchContexts(b, func(b *testing.B, ctx context.Context) {
		items := func(yield func(int) bool) {
			for i := 0; i < b.N && yield(i); {
				i++
			}
		}
		benchPool(b, b.N, func(p *executor.Pool) {
			for _, err := range executor.Map(ctx, p, items, 256, func(_ context.Context, i int) (int, error) { return i, nil }) {
				benchCheck(b, err)
			}
		})
	})
}

func BenchmarkKeyed(b *testing.B) {
	benchContexts(b, func(b *testing.B, ctx context.Context) {
		benchPool(b, b.N, func(p *executor.Pool) {
			keyed := executor.NewKeyed[int](p, 1024)
			for i := range b.N {
				benchCheck(b, keyed.ExecuteContext(ctx, i%10_000, benchContextTask))
			}
		})
	})
}

func BenchmarkScheduleAndCancel(b *testing.B) {
	b.Run("Pool", func(b *testing.B) {
		b.ReportAllocs()
		s, err := executor.NewScheduled(1)
		if err != nil {
			b.Fatal(err)
		}
		defer s.ShutdownNow()
		for b.Loop() {
			if job, err := s.Schedule(context.Background(), time.Hour, benchMember); err != nil || !job.Cancel() {
				b.Fatal("the job was not scheduled and cancelled:", err)
			}
		}
	})
	b.Run("AfterFunc", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			time.AfterFunc(time.Hour, benchTask).Stop()
		}
	})
}

// BenchmarkStatsAsTimersFallDue reports how long Stats takes while b.N timers fall due together.
func BenchmarkStatsAsTimersFallDue(b *testing.B) {
	s, err := executor.NewScheduled(1)
	if err != nil {
		b.Fatal(err)
	}
	due := time.Now().Add(time.Millisecond + time.Duration(b.N)*2*time.Microsecond)
	for range b.N {
		_, err := s.Schedule(context.Background(), time.Until(due), benchMember)
		benchCheck(b, err)
	}
	time.Sleep(time.Until(due))
	b.ResetTimer()
	var took []time.Duration
	for completed := uint64(0); completed < uint64(b.N); time.Sleep(100 * time.Microsecond) {
		began := time.Now()
		completed = s.Stats().Completed
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2]), "median-ns/Stats")
	b.ReportMetric(float64(took[len(took)-1]), "worst-ns/Stats")
	benchCheck(b, s.Close())
}

// BenchmarkFailGroupOfBlockedSubmitters fails a group whose b.N submitters wait for room behind as many others.
func BenchmarkFailGroupOfBlockedSubmitters(b *testing.B) {
	p, err := executor.New(1, 1, executor.WithQueue(executor.NewSynchronousQueue()), executor.WithPolicy(executor.Block))
	if err != nil {
		b.Fatal(err)
	}
	g, release := executor.NewGroup(p), make(chan struct{})
	benchCheck(b, p.Execute(func() { <-release }))
	var others, members sync.WaitGroup
	block := func(all *sync.WaitGroup, submit func()) {
		want := p.Stats().Blocked + b.N
		for range b.N {
			all.Go(submit)
		}
		for p.Stats().Blocked < want {
			time.Sleep(time.Millisecond)
		}
	}
	block(&others, func() { benchCheck(b, p.Execute(benchTask)) })
	block(&members, func() { g.Go(context.Background(), benchMember) })
	b.ResetTimer()
	g.SetLimit(0) // This fails the group.
	members.Wait()
	b.StopTimer()
	close(release)
	others.Wait()
	benchCheck(b, p.Close())
}

// BenchmarkFairQueue runs tasks while each of many tenants has one waiting.
func BenchmarkFairQueue(b *testing.B) {
	type key struct{}
	for _, tenants := range []int{10, 1000, 100_000} {
		b.Run(fmt.Sprint(tenants, " tenants"), func(b *testing.B) {
			queue := executor.NewFairQueue(executor.Unbounded, func(ctx context.Context) (string, int) { return ctx.Value(key{}).(string), 1 })
			p, err := executor.NewFixed(1, executor.WithQueue(queue))
			if err != nil {
				b.Fatal(err)
			}
			left, release := b.N, make(chan struct{})
			var again func(context.Context)
			again = func(ctx context.Context) {
				if <-release; left > 0 {
					left--
					benchCheck(b, p.ExecuteContext(ctx, again))
				} else {
					b.StopTimer()
				}
			}
			for i := range tenants {
				benchCheck(b, p.ExecuteContext(context.WithValue(context.Background(), key{}, fmt.Sprint(i)), again))
			}
			b.ResetTimer()
			close(release)
			benchCheck(b, p.WaitIdle(context.Background()))
			benchCheck(b, p.Close())
		})
	}
}
