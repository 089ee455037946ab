// Command apiserver is the embedded control plane without Drover's controllers, for tests to start as a child.
package main

import (
	"context"
	"log"
	"os"

	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/standalone"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apiserver DATA-DIR")
	}
	log.Fatal(standalone.RunBare(context.Background(), datadir.Dir(os.Args[1])))
}
