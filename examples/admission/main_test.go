package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPicture(t *testing.T) {
	for growFirst, want := range map[bool]string{
		false: `
task             5   10   15   20   25   30   35
core worker  ##########.........................  1-10
queue        ..........##########...............  11-20
extra worker ....................##########.....  21-30
policy       ..............................#####  31-35
`,
		true: `
core worker  ##########.........................  1-10
queue        ....................##########.....  21-30
extra worker ..........##########...............  11-20
policy       ..............................#####  31-35
`,
	} {
		var out strings.Builder
		require.NoError(t, run(&out, growFirst))
		assert.Contains(t, out.String(), want)
		assert.Regexp(t, `Abort, said: .*demo`, out.String())
		assert.Contains(t, out.String(), "30 tasks completed on 20 workers; 5 were rejected")
	}
}
