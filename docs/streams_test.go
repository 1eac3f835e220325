package docs_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

func Example_pipelineOfTwoStages() {
	pool := must(executor.NewFixed(4))
	defer pool.Close()
	ctx, urls := context.Background(), make(chan string, 3)
	urls <- "a"
	urls <- "b"
	urls <- "c"
	close(urls)
	fetch := func(_ context.Context, url string) (string, error) { return "page " + url, nil }
	parse := func(_ context.Context, page string) (string, error) { return strings.ToUpper(page), nil }
	store := func(batch []string) { fmt.Println(batch) }

	check(func() error {
		pages := stream.Map(pool, stream.FromChan(urls), fetch, nil)
		records := stream.Map(pool, pages, parse, nil)
		for batch, err := range stream.Batch(records, 100, time.Minute).All(ctx) {
			if err != nil {
				return err
			}
			store(batch)
		}
		return nil
	}())
	// Output: [PAGE A PAGE B PAGE C]
}

// poll ends without an error when stop ends, so that the pipeline finishes the messages that it has.
func poll(stop context.Context, receive func(context.Context) (string, error)) stream.Source[string] {
	return func(ctx context.Context, emit func(string) error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(stop, cancel)()
		for {
			message, err := receive(ctx) // This fails when ctx ends.
			if err != nil && stop.Err() != nil {
				return nil
			}
			if err != nil {
				return err
			}
			if err := emit(message); err != nil {
				return err
			}
		}
	}
}

func filter[T any](in stream.Source[T], keep func(T) bool) stream.Source[T] {
	return func(ctx context.Context, emit func(T) error) error {
		return in(ctx, func(item T) error {
			if !keep(item) {
				return nil
			}
			return emit(item)
		})
	}
}

func Example_ownSourceAndStage() {
	stop, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	n := 0
	messages := poll(stop, func(ctx context.Context) (string, error) {
		if n++; n <= 20 {
			return fmt.Sprint("message ", n), nil
		}
		interrupt()
		<-ctx.Done()
		return "", ctx.Err()
	})
	for message, err := range filter(messages, func(m string) bool { return strings.HasSuffix(m, "7") }).All(context.Background()) {
		fmt.Println(message, err)
	}
	// Output:
	// message 7 <nil>
	// message 17 <nil>
}

func Example_memoryBudget() {
	pool := must(executor.NewFixed(4))
	defer pool.Close()
	images := stream.FromSeq(slices.Values([][]byte{make([]byte, 16<<10)}))
	shrink := func(_ context.Context, image []byte) (int, error) { return len(image) / 16, nil }

	thumbnails := stream.Map(pool, images, shrink, &stream.Options[[]byte]{
		Unordered: true,
		Budget:    64 << 20,
		Size:      func(image []byte) int64 { return int64(len(image)) },
		Task:      []executor.TaskOption{executor.Timeout(time.Minute)},
	})
	for size, err := range thumbnails.All(context.Background()) {
		fmt.Println(size, err)
	}
	// Output: 1024 <nil>
}
