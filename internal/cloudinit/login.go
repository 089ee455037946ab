package cloudinit

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Login lets Drover into a guest over SSH. Its fields are keys in OpenSSH's formats, and hold no quote.
type Login struct{ AuthorizedKey, HostPublicKey, HostPrivateKey string }

// authorizeRoot is a boothook, as any list of keys in a cloud-config would give way to the user's.
const authorizeRoot = `#cloud-boothook
#!/bin/sh
key='%s'
umask 077
mkdir -p /root/.ssh
grep -qsxF "$key" /root/.ssh/authorized_keys || printf '\n%%s\n' "$key" >>/root/.ssh/authorized_keys
if command -v restorecon >/dev/null; then restorecon -R /root/.ssh; fi
`

// VendorData returns what gives a guest its login. cloud-init applies it beside the user data, which overrides it.
func VendorData(login Login) ([]byte, error) {
	config, err := yaml.Marshal(mapping(
		"ssh_keys", mapping("ecdsa_private", quoted(login.HostPrivateKey), "ecdsa_public", quoted(login.HostPublicKey)),
		// Otherwise a guest would keep the NICs and addresses of its first boot.
		"updates", mapping("network", mapping("when", sequence([]string{"boot", "boot-new-instance"}, plain))),
	))
	if err != nil {
		return nil, err
	}
	return UserData(append([]byte("#cloud-config\n"), config...), fmt.Appendf(nil, authorizeRoot, login.AuthorizedKey))
}

// CheckIgnition says why Ignition could not read config. It quotes nothing of it.
func CheckIgnition(config []byte) error {
	var parsed struct {
		Ignition struct {
			Version string `json:"version"`
		} `json:"ignition"`
	}
	if json.Unmarshal(config, &parsed) != nil || parsed.Ignition.Version == "" {
		return errors.New("it is not JSON with an ignition.version; if it is Butane YAML, convert it with butane")
	}
	return nil
}

// Ignition returns a config that sets the host name, login and NICs, and has the user's configs merged over it as they
// are.
func Ignition(hostname string, login Login, interfaces []Interface, configs ...[]byte) ([]byte, error) {
	type object = map[string]any
	source := func(content []byte) object {
		return object{"source": "data:;base64," + base64.StdEncoding.EncodeToString(content)}
	}
	file := func(path string, mode int, content string) object {
		return object{"path": path, "mode": mode, "overwrite": true, "contents": source([]byte(content))}
	}
	merged := []object{}
	for _, config := range configs {
		merged = append(merged, source(config))
	}
	files := []object{
		file("/etc/hostname", 0o644, hostname+"\n"),
		file("/etc/ssh/ssh_host_ecdsa_key", 0o600, login.HostPrivateKey),
		file("/etc/ssh/ssh_host_ecdsa_key.pub", 0o644, login.HostPublicKey+"\n"),
	}
	network := networkFiles(interfaces)
	for _, path := range slices.Sorted(maps.Keys(network)) {
		// networkd reads its units as an ordinary user, and NetworkManager no file that such a one can.
		mode := 0o600
		if strings.HasSuffix(path, ".network") {
			mode = 0o644
		}
		files = append(files, file(path, mode, network[path]))
	}
	return json.Marshal(object{
		"ignition": object{"version": "3.0.0", "config": object{"merge": merged}},
		"passwd":   object{"users": []object{{"name": "root", "sshAuthorizedKeys": []string{login.AuthorizedKey}}}},
		"storage":  object{"files": files},
	})
}
