package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
)

// profile takes two CPU profiles if -profiles is set and the entry is Arus: one of this process until stop is called,
// and one of the first broker for a second.
func (h *heat) profile(stage string) (stop func()) {
	if *profiles == "" || !strings.HasPrefix(h.topic.Name, "arus") {
		return func() {}
	}
	save := func(whose string, profile []byte, err error) {
		if err == nil {
			err = os.WriteFile(filepath.Join(*profiles, fmt.Sprint(h.label, "-", stage, "-", whose, ".prof")), profile, 0o644)
		}
		if err != nil {
			log.Printf("no profile of the %s: %v", whose, err)
		}
	}
	go func() {
		profile, err := fetch("http://" + h.Servers()[0].Addr + "/debug/pprof/profile?seconds=1")
		save("broker", profile, err)
	}()
	var own bytes.Buffer
	err := pprof.StartCPUProfile(&own)
	return func() {
		pprof.StopCPUProfile()
		save("driver", own.Bytes(), err)
	}
}

func fetch(url string) ([]byte, error) {
	res, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, res.Status)
	}
	return io.ReadAll(res.Body)
}
