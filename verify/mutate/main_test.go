package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryFaultMatchesTheSourceOnceAndNamesATest(t *testing.T) {
	const root = "../.."
	names, sources := map[string]bool{}, map[string]string{}
	for _, f := range faults {
		assert.False(t, names[f.name], "two faults are named %s", f.name)
		names[f.name] = true
		_, err := f.plant(root)
		assert.NoError(t, err, f.name)
		if sources[f.test.dir] == "" {
			sources[f.test.dir] = testSources(t, filepath.Join(root, f.test.dir))
		}
		found := strings.Contains(sources[f.test.dir], "\nfunc "+f.test.name+"(")
		assert.True(t, found, "%s: %s has no %s", f.name, f.test.dir, f.test.name)
	}
}

func testSources(t *testing.T, dir string) string {
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	require.NoError(t, err)
	var all []byte
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		all = append(all, source...)
	}
	return string(all)
}

func TestOnlyAFailureThatTheFaultCausesIsACatch(t *testing.T) {
	const source = "package toy\n\nfunc double(n int) int { return 2 * n }\n"
	root := t.TempDir()
	for name, text := range map[string]string{
		"go.mod": "module toy\n",
		"toy.go": source,
		"toy_test.go": `package toy
			import "testing"
			func TestDouble(t *testing.T) { if double(3) != 6 { t.Fail() } }
			func TestBroken(t *testing.T) { t.Fail() }
			func TestSkipped(t *testing.T) { t.Skip() }`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	for _, tc := range []struct{ name, test, old, new, complaint string }{
		{"caught", "TestDouble", "2 * n", "3 * n", ""},
		{"harmless", "TestDouble", "2 * n", "n + n", "survived 1 runs"},
		{"stale", "TestDouble", "4 * n", "3 * n", "matches toy.go 0 times"},
		{"ambiguous", "TestDouble", "int", "uint", "matches toy.go 2 times"},
		{"malformed", "TestDouble", "2 * n", "2 * m", "does not compile"},
		{"test fails anyway", "TestBroken", "2 * n", "3 * n", "without the fault"},
		{"test is skipped", "TestSkipped", "2 * n", "3 * n", "neither passed nor failed"},
		{"test is missing", "TestMissing", "2 * n", "3 * n", "neither passed nor failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out strings.Builder
			c := config{root: root, limit: time.Nanosecond, out: &out}
			err := c.run([]fault{{tc.name, "toy.go", test{suite{dir: "."}, tc.test}, tc.old, tc.new}})
			if tc.complaint == "" {
				assert.NoError(t, err)
				assert.Contains(t, out.String(), "caught 1 of 1")
			} else {
				assert.ErrorContains(t, err, tc.complaint)
				assert.Contains(t, out.String(), "caught 0 of 1")
			}
		})
	}
	after, err := os.ReadFile(filepath.Join(root, "toy.go"))
	require.NoError(t, err)
	assert.Equal(t, source, string(after))
}

func TestSliceFollowsTheSeed(t *testing.T) {
	slice := func(seed uint64) []fault {
		chosen, err := config{slice: 8, seed: seed, limit: time.Second}.choose(faults)
		require.NoError(t, err)
		return chosen
	}
	assert.Len(t, slice(1), 8)
	assert.Equal(t, slice(1), slice(1))
	assert.False(t, slices.Equal(slice(1), slice(2)))
}

func TestBadFlagsAreRefused(t *testing.T) {
	for complaint, c := range map[string]config{
		"-only is":  {only: "no such fault", limit: time.Second},
		"-only: ":   {only: "(", limit: time.Second},
		"-slice is": {slice: -1, limit: time.Second},
		"-limit is": {},
	} {
		c.out = io.Discard
		assert.ErrorContains(t, c.run(faults), complaint)
	}
}
