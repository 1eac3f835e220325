package stream_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

// One stage feeds another on the same pool. The first error comes after the results before it, and ends the loop.
func ExampleMap() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	lines := stream.FromSeq(strings.FieldsSeq("1 2 3 four 5"))
	numbers := stream.Map(pool, lines, func(_ context.Context, line string) (int, error) { return strconv.Atoi(line) }, nil)
	squares := stream.Map(pool, numbers, func(_ context.Context, n int) (int, error) { return n * n, nil }, nil)
	for square, err := range squares.All(context.Background()) {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(square)
	}
	// Output:
	// 1
	// 4
	// 9
	// strconv.Atoi: parsing "four": invalid syntax
}

// At most 8 bytes of documents are in the stage at once, unless one is larger than that. Each gets a second at most.
func ExampleOptions() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	documents := stream.FromSeq(slices.Values([]string{"memo", "note", "encyclopedia"}))
	shout := func(_ context.Context, text string) (string, error) { return strings.ToUpper(text), nil }
	var results []string
	for text, err := range stream.Map(pool, documents, shout, &stream.Options[string]{
		Unordered: true,
		Budget:    8,
		Size:      func(text string) int64 { return int64(len(text)) },
		Task:      []executor.TaskOption{executor.Timeout(time.Second)},
	}).All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		results = append(results, text)
	}
	slices.Sort(results)
	fmt.Println(results)
	// Output: [ENCYCLOPEDIA MEMO NOTE]
}

func ExampleBatch() {
	rows := stream.FromSeq(strings.FieldsSeq("a b c d e"))
	for batch, err := range stream.Batch(rows, 2, time.Minute).All(context.Background()) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch)
	}
	// Output:
	// [a b]
	// [c d]
	// [e]
}

func ExampleFromSeq() {
	for word, err := range stream.FromSeq(strings.SplitSeq("red,green", ",")).All(context.Background()) {
		fmt.Println(word, err)
	}
	// Output:
	// red <nil>
	// green <nil>
}

// Closing the channel ends the stream gently: what has been sent still comes out.
func ExampleFromChan() {
	events := make(chan string)
	go func() {
		defer close(events)
		events <- "opened"
		events <- "closed"
	}()
	for event, err := range stream.FromChan(events).All(context.Background()) {
		fmt.Println(event, err)
	}
	// Output:
	// opened <nil>
	// closed <nil>
}

// A source is a function, so one that can fail needs no adapter.
func ExampleSource() {
	var pages stream.Source[int] = func(_ context.Context, emit func(int) error) error {
		for page := 1; page <= 2; page++ {
			if err := emit(page); err != nil {
				return err
			}
		}
		return errors.New("connection lost")
	}
	err := pages(context.Background(), func(page int) error {
		fmt.Println("page", page)
		return nil
	})
	fmt.Println(err)
	// Output:
	// page 1
	// page 2
	// connection lost
}

// If the context ends before the input, the loop gets an error.
func ExampleSource_All() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for word, err := range stream.FromSeq(strings.FieldsSeq("one two three")).All(ctx) {
		fmt.Printf("%q %v\n", word, err)
		cancel()
	}
	// Output:
	// "one" <nil>
	// "" context canceled
}
