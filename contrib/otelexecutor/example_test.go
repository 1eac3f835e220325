package otelexecutor_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/otelexecutor"
)

func Example() {
	pool, err := executor.New(4, 16,
		executor.WithName("thumbnails"),
		otelexecutor.WithTelemetry(),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
}

func ExampleWithTracerProvider() {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	tracer := provider.Tracer("photos")
	pool, err := executor.NewFixed(4,
		executor.WithName("thumbnails"),
		otelexecutor.WithTelemetry(otelexecutor.WithTracerProvider(provider)),
	)
	if err != nil {
		log.Fatal(err)
	}

	ctx, upload := tracer.Start(context.Background(), "upload")
	defer upload.End()
	err = pool.ExecuteContext(ctx, func(ctx context.Context) {
		_, resize := tracer.Start(ctx, "resize") // a child of the task's span
		defer resize.End()
	}, executor.Name("make thumbnail"))
	if err != nil {
		log.Fatal(err)
	}
	pool.Close()

	names := map[string]string{}
	for _, span := range recorder.Started() {
		names[span.SpanContext().SpanID().String()] = span.Name()
		if span.Parent().IsValid() {
			fmt.Println(names[span.Parent().SpanID().String()], ">", span.Name())
		}
	}
	// Output:
	// upload > make thumbnail
	// make thumbnail > resize
}
