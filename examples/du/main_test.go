//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAgreesWithDuOnATreeDeeperThanThePool(t *testing.T) {
	t.Chdir(t.TempDir())
	for i, top := range []string{"tree/a", "tree/b", "tree/c"} {
		deep := top + strings.Repeat("/d", 10*workers)
		require.NoError(t, os.MkdirAll(deep, 0o755))
		require.NoError(t, os.WriteFile(deep+"/file", make([]byte, 1+i*50_000), 0o644))
	}
	require.NoError(t, os.WriteFile("tree/file", make([]byte, 9000), 0o644))
	require.NoError(t, os.Link("tree/file", "tree/a/hard"))
	require.NoError(t, os.Symlink("..", "tree/b/loop"))
	require.NoError(t, os.Symlink("tree", "link"))

	for _, arg := range []string{"tree", "link", "tree/file"} {
		for _, depth := range []uint{0, 1, 100} {
			want, err := exec.Command("du", "-k", "-H", "-l", "-d", fmt.Sprint(depth), arg).Output()
			require.NoError(t, err)
			var got strings.Builder
			require.NoError(t, run(t.Context(), &got, arg, depth))
			assert.ElementsMatch(t, strings.Split(string(want), "\n"), strings.Split(got.String(), "\n"), "%s to depth %d", arg, depth)
		}
	}
}

func TestReportsWhatItCannotReadAndPrintsTheRest(t *testing.T) {
	t.Chdir(t.TempDir())
	root, err := os.OpenRoot(".")
	require.NoError(t, err)
	defer root.Close()
	// A path too long to name stops the superuser too, which a permission would not.
	require.NoError(t, root.MkdirAll("long"+strings.Repeat("/"+strings.Repeat("x", 200), 25), 0o755))
	require.NoError(t, root.Mkdir("two\nlines", 0o755))

	var out strings.Builder
	assert.ErrorContains(t, run(t.Context(), &out, ".", 1), "name too long")
	assert.Regexp(t, `^\d+\t\./long\n\d+\t"\./two\\nlines"\n\d+\t\.\n$`, out.String())
}

func TestPrintsNothingWithoutATotal(t *testing.T) {
	var out strings.Builder
	assert.ErrorContains(t, run(t.Context(), &out, "missing", 1), "missing: no such file")
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	assert.ErrorIs(t, run(ctx, &out, ".", 1), context.Canceled)
	assert.Empty(t, out.String())
}
