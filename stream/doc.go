// Package stream builds pipelines on an [executor.Pool], for input that takes its time: a channel, a socket, a pipe.
//
// A [Source] describes where items come from. [Map] and [Batch] make one source from another, and nothing runs until
// the last is used, most often in a loop over [Source.All]:
//
//	pages := stream.Map(pool, stream.FromChan(urls), fetch, nil)
//	for batch, err := range stream.Batch(pages, 100, time.Second).All(ctx) {
//		if err != nil {
//			return err
//		}
//		store(batch)
//	}
//
// A result is passed on as soon as it is ready and its turn has come, also while the source is quiet. A slow loop slows
// the source, so memory stays bounded. Stages may share one pool, even of one worker.
//
// # How a pipeline ends
//
// It ends with its input, with the first error of any stage, or with a break. If the context ends before the input has,
// that is an error, never a short success. Once the loop is over, nothing of the pipeline is running. That includes the
// source, so one that blocks must watch its context, or it holds up the end.
//
// To stop gently, end the source and not the context: close the channel, or return nil. The items that have been read
// then come out as usual.
//
// A task may run a pipeline on its own pool if it passes its own context, and can then do so during shutdown too.
// On a pool from [executor.NewSingle], the source of such a pipeline must not itself wait for a task of that pool, as
// with [executor.Call]: it is not on the goroutine of the one task that may run, so it would wait until its context ends.
package stream
