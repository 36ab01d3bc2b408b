package shell

import (
	"encoding/base64"
	"fmt"
	"strings"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
)

const (
	prefix = "ARUS_RECORD_"
	// maxVariableBytes keeps a variable well under the 128 KiB at which Linux refuses to start a program.
	maxVariableBytes = 64 << 10
)

// variables returns the environment variables that describe a record. A value that a variable cannot hold is never
// truncated: the variable is left unset, and named in OMITTED.
func variables(r *arus.Record) (env []string) {
	var omitted []string
	set := func(name string, value any) bool {
		text := fmt.Sprint(value)
		if len(text) > maxVariableBytes || strings.Contains(text, "\x00") {
			omitted = append(omitted, name)
			return false
		}
		env = append(env, prefix+name+"="+text)
		return true
	}
	set("TOPIC", r.Topic)
	set("PARTITION", r.Partition)
	set("OFFSET", r.Offset)
	set("TIME", r.Time.UTC().Format(recordio.TimeLayout))
	set("ATTEMPT", max(r.Attempt, 1))
	if r.Key != nil && !set("KEY", string(r.Key)) && base64.StdEncoding.EncodedLen(len(r.Key)) <= maxVariableBytes {
		set("KEY_BASE64", base64.StdEncoding.EncodeToString(r.Key))
	}
	set("ROUTE", r.Route)
	var headers strings.Builder
	_ = recordio.NewEncoder(&headers).Encode(recordio.ObjectOf(&arus.Record{Headers: r.Headers}).Headers) // Strings always encode.
	set("HEADERS", strings.TrimSpace(headers.String()))
	set("OMITTED", strings.Join(omitted, " "))
	return env
}
