// As hoard.c, with collections and a child. With cgo, os/user links it with libc.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	_ "os/user"
	"runtime"
	"strconv"
	"syscall"
)

func block(number int) []byte { return bytes.Repeat([]byte{byte(number%255 + 1)}, 16384) }

func main() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGUSR1)
	size, _ := strconv.Atoi(os.Args[1])
	var blocks [][]byte
	for len(blocks) < size*64 {
		blocks = append(blocks, block(len(blocks)))
	}
	fmt.Println("paused", os.Getpid())
	bufio.NewReader(os.Stdin).ReadString('\n')
	runtime.GC()
	for number, found := range blocks {
		if !bytes.Equal(found, block(number)) {
			panic("a block has changed")
		}
	}
	if err := exec.Command("true").Run(); err != nil {
		panic(err)
	}
	program, _ := os.Executable()
	fmt.Println(os.Getpid(), program, len(signals), os.Args[len(os.Args)-1])
	os.Exit(7)
}
