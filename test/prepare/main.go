// Command prepare assembles the tiny guest ahead of the tests, which download nothing themselves.
package main

import (
	"context"
	"log"

	"github.com/drover-vm/drover/internal/image/tiny"
)

func main() {
	log.SetFlags(0)
	cache, err := tiny.CacheDir()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tiny.Image(context.Background(), cache); err != nil {
		log.Fatal(err)
	}
}
