// Command estate runs a simulated vCenter with VMs and a simulated Proxmox VE cluster on loopback, until it is interrupted,
// for trying docs/leaving-vsphere.md. It writes their Providers to a file.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"sigs.k8s.io/yaml"

	"github.com/drover-vm/drover/test/sim/pvecluster"
	"github.com/drover-vm/drover/test/sim/vcenter"
)

type fatal struct{}

func (fatal) Helper()                           {}
func (fatal) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func provider(name, kind, endpoint string, ca []byte, login map[string]string) string {
	login["ca.crt"] = string(ca)
	secret, _ := yaml.Marshal(map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"name": name}, "stringData": login})
	return fmt.Sprintf("---\n%s---\n{apiVersion: infra.virtrigaud.io/v1beta1, kind: Provider, metadata: {name: %s}, "+
		"spec: {type: %s, endpoint: %q, credentialSecretRef: {name: %[2]s}, caBundleRef: {name: %[2]s}}}\n", secret, name, kind, endpoint)
}

func run(count int, file string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	v, err := vcenter.Start()
	if err != nil {
		return err
	}
	defer v.Close()
	pve, err := pvecluster.Start("")
	if err != nil {
		return err
	}
	defer pve.Close()
	v.Operator(fatal{}).Populate(count)
	login := pve.SSHLogin()
	login["token_id"], login["token_secret"] = pvecluster.TokenID, pvecluster.TokenSecret
	manifests := []string{
		provider("vcenter", "vsphere", v.URL, v.CA, map[string]string{"username": vcenter.Username, "password": vcenter.Password}), provider("pve", "proxmox", pve.URL, pve.CA, login),
	}
	if err := os.WriteFile(file, []byte(strings.Join(manifests, "")), 0o600); err != nil {
		return err
	}
	log.Printf("%d VMs are running; apply %s", count, file)
	<-ctx.Done()
	return nil
}

func main() {
	count, file := flag.Int("vms", 12, "how many the vCenter has"), flag.String("providers", "providers.yaml", "the file to write")
	flag.Parse()
	if err := run(*count, *file); err != nil {
		log.Fatal(err)
	}
}
