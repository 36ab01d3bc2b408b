// Command apidoc writes the reference of the API, as Markdown, to the file that it is given.
// It reads a FileDescriptorSet with source comments from stdin. `make generate` runs it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

const header = `<!-- Generated from the comments in proto/arus/v1 by "make generate". Do not edit. -->

# API reference

This page has every call, message and field of the package ` + "`arus.v1`" + `.
[Using the API](../guides/protocol.md) shows how the calls fit together, with examples.
[Reason](#reason) lists the errors.
`

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: apidoc FILE <DESCRIPTORS")
		os.Exit(2)
	}
	if err := run(os.Stdin, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "apidoc:", err)
		os.Exit(1)
	}
}

func run(descriptors io.Reader, output string) error {
	files, err := readFiles(descriptors)
	if err != nil {
		return err
	}
	var p page
	p.WriteString(header)
	for _, file := range files {
		for i := range file.Services().Len() {
			p.service(file.Services().Get(i))
		}
	}
	for _, file := range files {
		p.printf("\n## %s\n\nSource: [%s](../../proto/%[2]s)\n", path.Base(file.Path()), file.Path())
		p.types(file.Messages(), file.Enums())
	}
	return os.WriteFile(output, []byte(p.String()), 0o644)
}

// readFiles returns the files of a FileDescriptorSet, sorted by path.
func readFiles(descriptors io.Reader) ([]protoreflect.FileDescriptor, error) {
	encoded, err := io.ReadAll(descriptors)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(encoded, &set); err != nil {
		return nil, err
	}
	// The set leaves out Google's types, of which the page needs only the names.
	registry, err := protodesc.FileOptions{AllowUnresolvable: true}.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	files := slices.SortedFunc(registry.RangeFiles, func(a, b protoreflect.FileDescriptor) int {
		return strings.Compare(a.Path(), b.Path())
	})
	if len(files) == 0 {
		return nil, errors.New("stdin has no descriptors")
	}
	return files, nil
}

type page struct{ strings.Builder }

func (p *page) printf(format string, args ...any) { fmt.Fprintf(p, format, args...) }

func (p *page) service(service protoreflect.ServiceDescriptor) {
	p.printf("\n## %s\n\n%s\n\n| Call | Request | Response | Does |\n|---|---|---|---|\n", service.Name(), comment(service))
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		request, response := link(method.Input()), link(method.Output())
		if method.IsStreamingClient() {
			request = "stream of " + request
		}
		if method.IsStreamingServer() {
			response = "stream of " + response
		}
		p.printf("| `%s` | %s | %s | %s |\n", method.Name(), request, response, comment(method))
	}
}

func (p *page) types(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
	for i := range messages.Len() {
		if message := messages.Get(i); !message.IsMapEntry() {
			p.message(message)
			p.types(message.Messages(), message.Enums())
		}
	}
	for i := range enums.Len() {
		p.enum(enums.Get(i))
	}
}

func (p *page) message(message protoreflect.MessageDescriptor) {
	p.printf("\n### %s\n\n%s\n", message.Name(), comment(message))
	if message.Fields().Len() == 0 {
		return
	}
	p.printf("\n| Field | Number | Type | Meaning |\n|---|---|---|---|\n")
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		p.printf("| `%s` | %d | %s | %s |\n", field.Name(), field.Number(), fieldType(field), comment(field))
	}
	for i := range message.Oneofs().Len() {
		if oneof := message.Oneofs().Get(i); !oneof.IsSynthetic() {
			p.printf("\nOneof `%s`: %s\n", oneof.Name(), comment(oneof))
		}
	}
}

func (p *page) enum(enum protoreflect.EnumDescriptor) {
	p.printf("\n### %s\n\n%s\n\n| Value | Number | Meaning |\n|---|---|---|\n", enum.Name(), comment(enum))
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		p.printf("| `%s` | %d | %s |\n", value.Name(), value.Number(), comment(value))
	}
}

func fieldType(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	switch {
	case field.IsMap():
		return fmt.Sprintf("map of %s to %s", fieldType(field.MapKey()), fieldType(field.MapValue()))
	case field.Message() != nil:
		name = link(field.Message())
	case field.Enum() != nil:
		name = link(field.Enum())
	}
	switch {
	case field.IsList():
		return "repeated " + name
	case field.HasOptionalKeyword():
		return "optional " + name
	case field.ContainingOneof() != nil:
		return fmt.Sprintf("%s, in oneof `%s`", name, field.ContainingOneof().Name())
	}
	return name
}

// link returns a type's name, as a link if the page has a section for it.
func link(d protoreflect.Descriptor) string {
	if d.IsPlaceholder() {
		return string(d.FullName())
	}
	return fmt.Sprintf("[%s](#%s)", d.Name(), strings.ToLower(string(d.Name())))
}

var markup = strings.NewReplacer("*", `\*`, "<", `\<`, "|", `\|`, " _", ` \_`, `"_`, `"\_`)

// comment returns the comment above a declaration as one line of Markdown.
func comment(d protoreflect.Descriptor) string {
	text := d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments
	// Every second piece is between backquotes, where a backslash would show.
	pieces := strings.Split(strings.Join(strings.Fields(text), " "), "`")
	for i := 0; i < len(pieces); i += 2 {
		pieces[i] = markup.Replace(pieces[i])
	}
	return strings.Join(pieces, "`")
}
