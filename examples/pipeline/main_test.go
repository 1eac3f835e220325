package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type outcome struct {
	stdout, stderr string
	status         int
}

// process runs all of the program but its flags and signals.
func process(t *testing.T, input io.Reader) outcome {
	var stdout, stderr strings.Builder
	status := run(t.Context(), input, roomy, &console{stdout: &stdout, stderr: &stderr})
	return outcome{stdout.String(), stderr.String(), status}
}

// abcRecords is the output for someLines.
func abcRecords(n int) string {
	var records strings.Builder
	for _, number := range upTo(n) {
		fmt.Fprintf(&records, `{"line":%d,"text":"abc","words":1,"crc32":"352441c2"}`+"\n", number)
	}
	return records.String()
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func utf16LE(text string) string { return inUTF16(binary.LittleEndian, text) }

func TestEveryLineGetsThroughABusyService(t *testing.T) {
	assert.Equal(t, outcome{stdout: abcRecords(250)}, process(t, someLines(250)))
}

func TestEmptyInputGivesNothing(t *testing.T) {
	for _, input := range []string{"", "\n \n", "\ufeff", utf16LE("\ufeff")} {
		assert.Equal(t, outcome{}, process(t, strings.NewReader(input)), "%q", input)
	}
}

func TestItDoesNotMatterHowTheInputWasSaved(t *testing.T) {
	const text = "école 🙂\n\n123456789\n"
	want := outcome{stdout: `{"line":1,"text":"école 🙂","words":2,"crc32":"6c5678b9"}` + "\n" +
		`{"line":3,"text":"123456789","words":1,"crc32":"cbf43926"}` + "\n"}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for name, input := range map[string]string{
		"plain":            text,
		"no final newline": strings.TrimSuffix(text, "\n"),
		"blank lines last": text + "\n \n",
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"byte order mark":  "\ufeff" + text,
		"UTF-16LE":         utf16LE("\ufeff" + crlf),
		"UTF-16BE":         inUTF16(binary.BigEndian, "\ufeff"+text),
	} {
		assert.Equal(t, want, process(t, strings.NewReader(input)), name)
		assert.Equal(t, want, process(t, iotest.OneByteReader(strings.NewReader(input))), name+", a byte at a time")
	}
}

func TestOtherEncodingsAreRefusedWithTheLine(t *testing.T) {
	latin1, unmarked := strings.NewReader("abc\ncaf\xe9\nabc\n"), strings.NewReader(utf16LE("abc\n"))
	assert.Equal(t, outcome{abcRecords(1), "pipeline: line 2: " + errNotUTF8.Error() + "\n", 1}, process(t, latin1))
	assert.Equal(t, outcome{"", "pipeline: line 1: " + errHasNUL.Error() + "\n", 1}, process(t, unmarked))
}

func TestALineOverTheLimitIsNamedAfterTheEarlierOnesAreWritten(t *testing.T) {
	input := strings.Repeat("abc\n", 20) + strings.Repeat("x", maxLineBytes+1) + "\nabc\n"
	want := outcome{abcRecords(20), "pipeline: line 21: longer than the limit of 65536 bytes\n", 1}
	assert.Equal(t, want, process(t, strings.NewReader(input)))
}

func TestALineAtTheLimitPassesHoweverItIsSaved(t *testing.T) {
	longest := strings.Repeat("x", maxLineBytes)
	for _, input := range []string{longest, longest + "\r\n", utf16LE("\ufeff" + longest + "\n")} {
		got := process(t, strings.NewReader(input))
		assert.Equal(t, outcome{stdout: got.stdout}, got)
		assert.Contains(t, got.stdout, `"`+longest+`"`)
	}
}

func TestAFailedReadDoesNotPassOnHalfALine(t *testing.T) {
	input := io.MultiReader(strings.NewReader("abc\nab"), iotest.ErrReader(errors.New("disk gone")))
	assert.Equal(t, outcome{abcRecords(1), "pipeline: line 2: disk gone\n", 1}, process(t, input))
}

func TestTextStaysText(t *testing.T) {
	const text = "\x1b[2J\u009b2J\x7f \"},{\\ <b>&line=x %s %zz\t "
	got := process(t, strings.NewReader(text))
	assert.NotRegexp(t, `\p{Cc}`, strings.TrimSuffix(got.stdout, "\n"))
	var decoded record
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &decoded))
	assert.Equal(t, line{1, text}, decoded.line)
}

func TestProgressStaysBelowTheRecordsAndIsErasedAtTheEnd(t *testing.T) {
	var screen strings.Builder
	con := &console{stdout: &screen, stderr: &screen, showsProgress: true}
	require.Zero(t, run(t.Context(), someLines(2), limits{rate: roomy.rate, batch: 1}, con))
	records := strings.SplitAfter(abcRecords(2), "\n")
	assert.Equal(t, records[0]+"done up to line 1"+eraseLine+records[1]+"done up to line 2"+eraseLine, screen.String())
}

func TestServiceIsBusyOnceForEveryTenthLine(t *testing.T) {
	service, err := startService()
	require.NoError(t, err)
	defer service.Close()
	client := newClient(service.url)

	_, err = client.lookUp(t.Context(), line{10, "abc"})
	require.EqualError(t, err, "the service failed with status 503")
	found, err := client.lookUp(t.Context(), line{10, "abc"})
	require.NoError(t, err)
	assert.Equal(t, facts{1, "352441c2"}, found)
}

func TestOnlyAnswersThatMayChangeAreRetried(t *testing.T) {
	for status, want := range map[int]bool{400: false, 404: false, 429: true, 500: true, 503: true} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		_, err := newClient(server.URL).lookUp(t.Context(), line{1, "abc"})
		server.Close()
		require.Error(t, err)
		_, again := doublingPause(1, err)
		assert.Equal(t, want, again, status)
	}
}
