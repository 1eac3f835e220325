package ordered

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func compare(a, b *Key) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Seq, b.Seq)) }

func TestTreeAgreesWithSortedSlice(t *testing.T) {
	for seed, ranks := range []int64{1, 5, 1 << 40} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var tree Tree[*Key]
		var want []*Key
		for step := range 24_000 {
			growing := step/4000%2 == 0
			switch roll := random.IntN(10); {
			case len(want) == 0 || growing && roll < 8 || roll < 2:
				key := &Key{Rank: random.Int64N(ranks) - 2, Seq: uint64(step)}
				i, _ := slices.BinarySearchFunc(want, key, compare)
				want = slices.Insert(want, i, key)
				tree.Insert(*key, key)
			case roll%3 == 0:
				key, value := tree.First()
				require.Same(t, want[0], value)
				require.True(t, tree.Delete(key))
				want = want[1:]
			default:
				i := random.IntN(len(want))
				require.Same(t, want[i], tree.Get(*want[i]))
				require.True(t, tree.Delete(*want[i]))
				require.False(t, tree.Delete(*want[i]))
				require.Nil(t, tree.Get(*want[i]))
				want = slices.Delete(want, i, i+1)
			}
			if step%200 != 0 || len(want) == 0 {
				continue
			}
			var got []*Key
			for _, key := range tree.All() {
				got = append(got, key)
			}
			require.True(t, slices.Equal(want, got))
			require.Equal(t, len(want), tree.Len())
			last := slices.IndexFunc(want, func(k *Key) bool { return k.Rank == want[len(want)-1].Rank })
			_, value := tree.FirstOfLastRank()
			require.Same(t, want[last], value)
		}
	}
}

func TestSparseNodesMerge(t *testing.T) {
	var tree Tree[*Key]
	value := new(Key)
	for seq := range uint64(32_000) {
		tree.Insert(Key{Seq: seq}, value)
	}
	for seq := range uint64(32_000) {
		if seq%32 != 0 {
			tree.Delete(Key{Seq: seq})
		}
	}
	require.Equal(t, 1000, tree.Len())
	require.Less(t, countNodes(tree.root), 1000/4)
}

func countNodes(n *node[*Key]) int {
	count := 1
	for _, e := range n.entries[n.lo:n.hi] {
		if n.inner {
			count += countNodes(e.child)
		}
	}
	return count
}
