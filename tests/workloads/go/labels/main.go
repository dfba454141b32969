// Goroutines with labels of their own take turns on the same threads, for ever.
package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
)

var sink int

func spin() {
	sum := 0
	for turn := 0; turn < 100000; turn++ {
		sum += turn * turn
	}
	sink = sum
	runtime.Gosched()
}

//go:noinline
func buys() { spin() }

//go:noinline
func traced() { spin() }

//go:noinline
func crowded() { spin() }

//go:noinline
func bare() { spin() }

func repeat(work func(), labels ...string) {
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) {
		for {
			work()
		}
	})
}

func main() {
	long := strings.Repeat("x", 100)
	go repeat(buys, "handler", "buy", "long", long, long, "dropped")
	go repeat(traced, "trace_id", strings.Repeat("05", 16), "span_id", strings.Repeat("05", 8))
	var many []string
	for index := 0; index < 20; index++ {
		many = append(many, fmt.Sprint("key", index), fmt.Sprint(index))
	}
	go repeat(crowded, many...)
	fmt.Println("ready")
	for {
		bare()
	}
}
