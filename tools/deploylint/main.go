// Deploylint checks Dockerfiles with BuildKit's parser and its rules for instructions, and Kubernetes
// manifests (*.yaml) by strict decoding into the API's types. It needs no engine, cluster or network.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/linter"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func main() {
	status := 0
	for _, path := range os.Args[1:] {
		if err := lint(path); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
			status = 1
		}
	}
	os.Exit(status)
}

func lint(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if filepath.Ext(path) == ".yaml" {
		return lintManifests(file)
	}
	return lintDockerfile(file)
}

func lintDockerfile(file io.Reader) error {
	parsed, err := parser.Parse(file)
	if err != nil {
		return err
	}
	var findings error
	for _, warning := range parsed.Warnings {
		findings = errors.Join(findings, errors.New(warning.Short))
	}
	rules := linter.New(&linter.Config{Warn: func(rule, _, _, message string, _ []parser.Range) {
		findings = errors.Join(findings, fmt.Errorf("%s: %s", rule, message))
	}})
	_, _, err = instructions.Parse(parsed.AST, rules)
	return errors.Join(findings, err)
}

// lintManifests refuses an unknown kind, an unknown or repeated field, and a value of the wrong type.
func lintManifests(file io.Reader) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(apps.AddToScheme(scheme), core.AddToScheme(scheme), policy.AddToScheme(scheme)); err != nil {
		return err
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	documents := yaml.NewYAMLReader(bufio.NewReader(file))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, _, err = decoder.Decode(document, nil, nil)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", n, err)
		}
	}
}
