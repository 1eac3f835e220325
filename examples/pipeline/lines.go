package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/executor/executor/stream"
)

// maxLineBytes counts a line in UTF-8 and without its ending, so that it does not matter how the file was saved.
const maxLineBytes = 64 << 10

type line struct {
	Number int    `json:"line"`
	Text   string `json:"text"`
}

// readLines returns the lines of input that are not blank. When reading ends, the source passes on
// the whole lines that it has taken from input, and then ends with no error.
func readLines(reading context.Context, input io.Reader) stream.Source[line] {
	return func(ctx context.Context, emit func(line) error) error {
		// A failure further down the pipeline must end a blocked read too.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(reading, cancel)()

		raw, err := newInterruptibleReader(ctx, input)
		if err != nil {
			return err
		}
		defer raw.Close()

		err = emitLines(&lineReader{text: decode(raw)}, emit)
		if reading.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
}

func emitLines(lines *lineReader, emit func(line) error) error {
	for number := 1; ; number++ {
		text, err := lines.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("line %d: %w", number, err)
		case strings.TrimSpace(text) == "":
			continue
		}
		if err := emit(line{number, text}); err != nil {
			return err
		}
	}
}

// decode drops a byte order mark, and turns UTF-16 that has one into UTF-8.
func decode(raw io.Reader) io.ByteReader {
	buffered := bufio.NewReader(raw)
	// The decoder waits for three bytes, which would hold back a first line of one letter. No mark starts with ASCII.
	if first, err := buffered.Peek(1); err != nil || first[0] >= utf8.RuneSelf {
		return bufio.NewReader(transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)))
	}
	return buffered
}

var (
	errTooLong = fmt.Errorf("longer than the limit of %d bytes", maxLineBytes)
	errNotUTF8 = errors.New("not valid UTF-8; save the input as UTF-8")
	errHasNUL  = errors.New("has a NUL byte, as in binary data or UTF-16 with no byte order mark; save the input as UTF-8 text")
)

// A lineReader splits text at LF, CRLF and CR. Unlike a bufio.Scanner, it does not
// take what it has at a failed or interrupted read for a whole line.
type lineReader struct {
	text    io.ByteReader
	afterCR bool
}

func (r *lineReader) next() (string, error) {
	var text []byte
	for len(text) <= maxLineBytes {
		b, err := r.text.ReadByte()
		endsCRLF := r.afterCR && b == '\n'
		r.afterCR = b == '\r'
		switch {
		case errors.Is(err, io.EOF) && len(text) > 0:
			return asText(text)
		case err != nil:
			return "", err
		case endsCRLF:
		case b == '\n' || b == '\r':
			return asText(text)
		default:
			text = append(text, b)
		}
	}
	return "", errTooLong
}

// asText refuses other encodings, whose letters would be replaced without a word.
func asText(raw []byte) (string, error) {
	switch text := string(raw); {
	case strings.Contains(text, "\x00"):
		return "", errHasNUL
	case !utf8.ValidString(text):
		return "", errNotUTF8
	default:
		return text, nil
	}
}
