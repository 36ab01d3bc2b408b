package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

const namespace = "shop"

// A statefulSet has the fields that decide how its pods start.
type statefulSet struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		ServiceName         string                `yaml:"serviceName"`
		PodManagementPolicy string                `yaml:"podManagementPolicy"`
		UpdateStrategy      struct{ Type string } `yaml:"updateStrategy"`
		Replicas            int
		Ordinals            struct{ Start int }
		Template            struct {
			Spec struct{ Containers []container }
		}
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef struct {
				FieldPath string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	VolumeMounts []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	StartupProbe   probe `yaml:"startupProbe"`
	LivenessProbe  probe `yaml:"livenessProbe"`
	ReadinessProbe probe `yaml:"readinessProbe"`
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

func readStatefulSet(t *testing.T) (set statefulSet) {
	file, err := os.Open("kubernetes.yaml")
	check(t, err)
	defer file.Close()
	for decoder := yaml.NewDecoder(file); set.Kind != "StatefulSet"; {
		check(t, decoder.Decode(&set))
	}
	return set
}

func (s statefulSet) mountPath(volume string) string {
	for _, mount := range s.Spec.Template.Spec.Containers[0].VolumeMounts {
		if mount.Name == volume {
			return mount.MountPath
		}
	}
	panic("no volume is mounted as " + volume)
}

// A pod is one of a statefulSet's, with what the kubelet would give it.
type pod struct {
	*machine
	caller
	name      string
	args, env []string
	dns       []string // pairs of a cluster's address and the one that stands for it
	process   *process
}

func (p *pod) run() { p.process = p.start(p.args, p.env, p.dns...) }

func schedule(t *testing.T, set statefulSet, binary string) (pods []*pod) {
	var dns []string
	for n := range set.Spec.Replicas {
		index := set.Spec.Ordinals.Start + n
		p := &pod{machine: newMachine(t, binary), name: fmt.Sprint(set.Metadata.Name, "-", index)}
		p.args, p.env = expand(set.Spec.Template.Spec.Containers[0], map[string]string{
			"metadata.name": p.name, "metadata.namespace": namespace,
			"metadata.labels['apps.kubernetes.io/pod-index']": fmt.Sprint(index),
		})
		host := p.name + "." + set.Spec.ServiceName
		dns = append(dns, host+":7451", p.peer, host+"."+namespace+".svc:7450", p.api)

		certificate, key := selfSigned(t, p.ip)
		p.write(set.mountPath("tls")+"/tls.crt", certificate)
		p.write(set.mountPath("tls")+"/tls.key", key)
		p.write(set.mountPath("peer")+"/secret", "what the brokers alone know")
		p.write(set.mountPath("access")+"/access.yaml", rules)
		p.write(set.mountPath("access")+"/ops.token", token)
		p.write(set.mountPath("data")+"/lost+found/#1", "A volume need not be empty.")

		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(certificate))
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
		p.caller = caller{t, &http.Client{Transport: transport}, "https://" + p.api}
		pods = append(pods, p)
	}
	for _, p := range pods {
		p.dns = dns
	}
	return pods
}

// expand fills in a container's variables from its pod's fields, and its arguments from its variables.
func expand(c container, fields map[string]string) (args, env []string) {
	var references []string
	for _, v := range c.Env {
		value := v.Value + fields[v.ValueFrom.FieldRef.FieldPath]
		env, references = append(env, v.Name+"="+value), append(references, "$("+v.Name+")", value)
	}
	return replaced(c.Args, strings.NewReplacer(references...)), env
}

func selfSigned(t *testing.T, ip net.IP) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{ip}, NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	check(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}
