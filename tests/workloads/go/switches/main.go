// Spends its time on each kind of stack that Go has, and in inlined code.
package main

/*
void enter_c(void);
*/
import "C"

import (
	"runtime"
	"time"
)

var (
	sink   int
	memory []byte
)

func inlined(seed int) int {
	for i := 0; i < 100000; i++ {
		seed = seed*31 + i // the hot line
	}
	return seed
}

//go:noinline
func compute() { sink = inlined(sink) }

// Growing the stack goes through morestack.
//
//go:noinline
func recurse(depth int) int {
	var frame [64]int
	if depth > 0 {
		frame[depth%64] = recurse(depth - 1)
	}
	return frame[sink%2*0]
}

//go:noinline
func grow() {
	done := make(chan int)
	go func() { done <- recurse(200) }()
	<-done
}

// Large allocations go through systemstack.
//
//go:noinline
func allocate() { memory = make([]byte, 40000) }

//export calledBack
func calledBack() { sink = inlined(sink) }

//go:noinline
func cross() { C.enter_c() }

func main() {
	runtime.GOMAXPROCS(1)
	for _, work := range []func(){compute, grow, allocate, cross} {
		for start := time.Now(); time.Since(start) < 600*time.Millisecond; {
			work()
		}
	}
}
