package machine_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func inputs(t check.T, name, spec string) machine.Inputs {
	in := machine.Inputs{VM: &api.VirtualMachine{}, Class: &api.VMClass{}, Owner: &driverv1.Owner{Id: "id", Namespace: "ns", Name: name}}
	in.VM.Namespace, in.VM.Name, in.Class.Name = "ns", name, "c"
	in.Class.Spec = api.VMClassSpec{CPU: 2, Memory: resource.MustParse("1Gi")}
	check.OK(t, yaml.UnmarshalStrict([]byte(spec), &in.VM.Spec))
	return in
}

// If one of these changed, an upgrade would give existing VMs blank disks, other addresses or a second first boot.
func TestWhatIsDerivedFromTheOwnerNeverChanges(t *testing.T) {
	m := check.Must(machine.Resolve(inputs(t, "web", "disks: [{name: data, sizeGiB: 1}]")))(t).Machine
	check.Equal(t, m.GetDisks()[0].GetId(), "ca645b82d579dfc3412a079c6c2052a2")
	check.Equal(t, m.GetDisks()[1].GetId(), "44786801b2068df8615aa773254c4415")
	check.Equal(t, m.GetNics()[0].GetMac(), "52:f3:78:7a:a2:bf")
	check.Equal(t, string(m.GetCloudInit().GetMetaData()), "instance-id: \"026fef99a332738210867cd56ca2c20b\"\nlocal-hostname: \"web\"\n")
}

func TestAnyMemoryQuantityIsRoundedUpOrRefused(t *testing.T) {
	for quantity, want := range map[string]uint64{
		"256Mi": 256, "1.5Gi": 1536, "1G": 954, "500M": 477, "1e9": 954, "268435457": 257, "262145Ki": 257, "100m": 1, "0": 0, "1Pi": 1 << 30,
	} {
		in := inputs(t, "web", "{}")
		in.Class.Spec.Memory = resource.MustParse(quantity)
		check.Equal(t, check.Must(machine.Resolve(in))(t).Machine.GetMemoryMib(), want)
	}
	for _, quantity := range []string{"-1Gi", "8Ei", "1e99"} {
		in := inputs(t, "web", "{}")
		in.Class.Spec.Memory = resource.MustParse(quantity)
		check.Fails(t, check.Err(machine.Resolve(in)), "spec.memory of VMClass c")
	}
}

func TestAnyNameGivesAHostname(t *testing.T) {
	check.Seeded(t, 1)
	names := rapid.OneOf(
		rapid.StringMatching(`[a-z0-9]([-a-z0-9]{0,80}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,80}[a-z0-9])?){0,2}`),
		rapid.SampledFrom([]string{"no", "null", "007", "1e3", strings.Repeat("a", 62) + "-b"}))
	rapid.Check(t, func(t *rapid.T) {
		m := check.Must(machine.Resolve(inputs(t, names.Draw(t, "name"), "{}")))(t).Machine
		var meta map[string]any
		check.OK(t, yaml.Unmarshal(m.GetCloudInit().GetMetaData(), &meta))
		hostname, _ := meta["local-hostname"].(string)
		check.Equal(t, len(validation.IsDNS1123Label(hostname)), 0)
	})
}

func TestCloudInit(t *testing.T) {
	in := inputs(t, "web", `
networks: [{name: a, macAddress: 52-54-00-12-34-56}]
userData: {cloudInit: {secretRef: {name: s}}}
metaData: {cloudInit: {inline: "\uFEFFlocal-hostname: mine\r\nzone: 010\r\nrack: a\r\n", secretRef: {name: s}}}`)
	in.UserData = map[string][]byte{"cloud-config": []byte("last choice"), "userdata": []byte("\x1f\x8b\r\n\x00")}
	in.MetaData = map[string][]byte{"meta-data": []byte("rack: b"), "other": nil}
	seed := check.Must(machine.Resolve(in))(t).Machine.GetCloudInit()
	check.Equal(t, seed.GetUserData(), in.UserData["userdata"])
	_, meta, _ := strings.Cut(string(seed.GetMetaData()), "\n")
	check.Equal(t, meta, "local-hostname: mine\nzone: 010\nrack: b\n")
	check.Contains(t, string(seed.GetNetworkConfig()), `macaddress: "52:54:00:12:34:56"`, "dhcp-identifier: mac")

	for text, cause := range map[string]string{"hunter2": "YAML mapping", "password: *hunter2": "not valid YAML", "a: b\n\thunter2": "near line 2"} {
		in.MetaData["meta-data"] = []byte(text)
		_, err := machine.Resolve(in)
		check.Fails(t, err, "spec.metaData.cloudInit.secretRef", cause)
		check.That(t, !strings.Contains(err.Error(), "hunter2"), "%v shows the Secret", err)
	}

	in = inputs(t, "web", "userData: {cloudInit: {inline: x}}")
	in.VM.Spec.UserData.CloudInit.Inline = strings.Repeat("x", 1<<20+1)
	check.Fails(t, check.Err(machine.Resolve(in)), "spec.userData.cloudInit", "the limit is 1048576")
}

func TestADriversFindingIsGivenTheFieldBehindIt(t *testing.T) {
	resolved := check.Must(machine.Resolve(inputs(t, "web",
		"{resources: {cpu: 1}, disks: [{name: d, sizeGiB: 1}], networks: [{name: a, ports: [{hostPort: 1, guestPort: 2}]}]}")))(t)
	for path, want := range map[string]string{
		"cpus":                           "spec.resources.cpu",
		"memory_mib":                     "spec.memory of VMClass c",
		"disks[0].size_bytes":            "spec.diskDefaults.size of VMClass c",
		"disks[1].size_bytes":            "spec.disks[0].sizeGiB",
		"nics[0].forwards[0].host_ip":    "spec.networks[0].ports[0].hostIP",
		"nics[0].forwards[0].guest_port": "spec.networks[0].ports[0]",
		"something.new":                  "spec",
	} {
		check.Equal(t, resolved.Origin(path).String(), want)
	}
}

func TestChecksumsAsPeopleWriteThem(t *testing.T) {
	resolve := func(spec string) (machine.ResolvedImage, machine.Refusals) {
		var image api.VMImage
		check.OK(t, yaml.UnmarshalStrict([]byte(spec), &image.Spec))
		return machine.Image(&image, &api.Provider{}, nil, true)
	}
	sha, md5 := strings.Repeat("ab", 32), strings.Repeat("cd", 16)
	for fields, want := range map[string]string{
		"checksum: " + strings.ToUpper(sha) + "}}":             "sha256:" + sha,
		`checksum: "SHA256:` + sha + `\n"}}`:                   "sha256:" + sha,
		"checksum: " + md5 + ", checksumType: md5}}":           "md5:" + md5,
		`checksum: "md5:` + md5 + `", checksumType: sha256}}`:  "md5:" + md5,
		"checksum: junk}}, prepare: {validateChecksum: false}": "",
	} {
		image, refusals := resolve("{source: {libvirt: {path: p, " + fields + "}")
		check.OK(t, refusals.Err())
		check.Equal(t, image.Image.GetChecksum(), want)
	}
	_, refusals := resolve("source: {libvirt: {path: p, checksum: " + md5 + "}}")
	check.Fails(t, refusals.Err(), "spec.source.libvirt.checksum", "64 hex digits")
}

func TestAProviderOffersItsDevicesByNamespace(t *testing.T) {
	var provider api.Provider
	check.OK(t, yaml.UnmarshalStrict([]byte(`{metadata: {namespace: home}, spec: {type: qemu, hostDevices: [
		{name: a, pci: "0A:00.1"}, {name: b, usb: "1D6B:0002", namespaces: [lab]}, {name: c, disk: /dev/sdb}]}}`), &provider))
	config, refusals := machine.Config(machine.ProviderInputs{Provider: &provider, Home: "home"})
	check.OK(t, refusals.Err())
	check.Equal(t, config.HostDevices, []driver.HostDevice{
		{Name: "a", PCI: "0000:0a:00.1", Namespaces: []string{"home"}},
		{Name: "b", USB: "1d6b:0002", Namespaces: []string{"home", "lab"}},
		{Name: "c", Disk: "/dev/sdb", Namespaces: []string{"home"}},
	})
}

func TestAnImagesLoginComesFromItsSecret(t *testing.T) {
	secrets := map[string]map[string][]byte{"s": {"token": []byte("\ufeffhunter2\r\n"), "two lines": []byte("hunter2\nX-Admin: 1")}}
	resolve := func(bearer string) (machine.ResolvedImage, machine.Refusals) {
		var image api.VMImage
		check.OK(t, yaml.UnmarshalStrict([]byte(`source: {http: {url: "https://example.test", authentication: {bearer: {secretRef: {name: s}, `+bearer+"}}}}"), &image.Spec))
		return machine.Image(&image, &api.Provider{}, secrets, false)
	}
	image, refusals := resolve("")
	check.OK(t, refusals.Err())
	check.Equal(t, image.Image.GetLogin().GetHeaders(), map[string]string{"Authorization": "Bearer hunter2"})
	for key, cause := range map[string]string{"absent": "give it the key absent", "two lines": "HTTP does not allow"} {
		_, refusals := resolve("tokenKey: " + key)
		check.Fails(t, refusals.Err(), "spec.source.http.authentication.bearer", cause)
		check.That(t, !strings.Contains(refusals.Error(), "hunter2"), "%v shows the Secret", refusals)
	}
}
