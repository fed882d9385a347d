// Openapi prints the API's description, from which the dashboard's types are made.
package main

import (
	"log"
	"os"

	"github.com/hostler/hostler/internal/server"
)

func main() {
	if err := server.Describe(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
