//go:build linux || darwin

package main

import (
	"context"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEscapesNamesAsSha256sumDoes(t *testing.T) {
	enterTree(t, `a\b`, "c\nd", "e\rf", "g \t*é")
	want := `\` + abc + `./a\\b` + "\n" + `\` + abc + `./c\nd` + "\n" + `\` + abc + `./e\rf` + "\n" + abc + "./g \t*é\n"
	assert.Equal(t, outcome{stdout: want}, checksum(t.Context(), "."))
}

func TestFollowsOnlyTheLinkItIsGiven(t *testing.T) {
	enterTree(t, "d/f")
	for link, target := range map[string]string{"link": "d", "d/loop": ".", "d/alias": "f", "d/dangling": "gone"} {
		require.NoError(t, os.Symlink(target, link))
	}
	assert.Equal(t, outcome{stdout: abc + "link/f\n"}, checksum(t.Context(), "link"))
}

func TestNeverReadsAPipeOrDevice(t *testing.T) {
	leading := enterLongTree(t, "swapped")
	require.NoError(t, syscall.Mkfifo("pipe", 0o644))
	got := checksum(t.Context(), ".", func() { require.NoError(t, os.Rename("pipe", "swapped")) })
	assert.Equal(t, outcome{leading, "checksum: read \"./swapped\": not a regular file\n", 1}, got)
	assert.Equal(t, outcome{"", "checksum: read \"/dev/zero\": not a regular file\n", 1}, checksum(t.Context(), "/dev/zero"))
}

func TestInterruptStopsInsideALargeFile(t *testing.T) {
	enterTree(t, "sparse")
	require.NoError(t, os.Truncate("sparse", 4<<30))
	ctx, interrupt := context.WithCancel(t.Context())
	_, err := hashFile(ctx, "sparse", writerFunc(func(p []byte) (int, error) {
		interrupt()
		return len(p), nil
	}))
	assert.ErrorIs(t, err, os.ErrClosed)
}
