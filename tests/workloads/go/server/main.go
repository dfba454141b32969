// Serves JSON on the address given.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
)

func answer(to http.ResponseWriter, request *http.Request) {
	items := make([]map[string]any, 50)
	for i := range items {
		items[i] = map[string]any{"number": i, "path": request.URL.Path}
	}
	if err := json.NewEncoder(to).Encode(items); err != nil {
		return
	}
}

func main() {
	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(answer)))
}
