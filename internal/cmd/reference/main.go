// Command reference rewrites docs/reference from the code. Run it in the
// checkout's top folder.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

const folder = "docs/reference"

func main() {
	for name, text := range pages() {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
			fmt.Fprintln(os.Stderr, "Error: run this in the checkout's top folder:", err)
			os.Exit(1)
		}
	}
}
