// collect MIB: builds a tree of about that size, then times three collections.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
)

type node struct {
	left, right *node
	payload     [14]uint64
}

func grow(count int) *node {
	if count == 0 {
		return nil
	}
	made := &node{left: grow((count - 1) / 2), right: grow(count / 2)}
	made.payload[0] = uint64(count)
	return made
}

func (tree *node) sum() uint64 {
	if tree == nil {
		return 0
	}
	return tree.payload[0] + tree.left.sum() + tree.right.sum()
}

func main() {
	const collections = 3
	size, _ := strconv.Atoi(os.Args[1])
	tree := grow(size << 20 / 128)
	runtime.GC()
	start := time.Now()
	for round := 0; round < collections; round++ {
		runtime.GC()
	}
	seconds := time.Since(start).Seconds() / collections
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var pause uint64
	for back := uint32(1); back <= collections; back++ {
		if one := memory.PauseNs[(memory.NumGC-back)%256]; one > pause {
			pause = one
		}
	}
	fmt.Printf(`{"seconds": %f, "pause_ms": %f, "digest": %d}`+"\n", seconds, float64(pause)/1e6, tree.sum())
}
