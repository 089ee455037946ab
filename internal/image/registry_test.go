package image_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func fromRegistry(reference string) *driverv1.Image {
	return named(&driverv1.Image{Source: &driverv1.Image_Registry{Registry: &driverv1.ImageRegistry{Reference: reference}}, HostAccess: true})
}

func TestAContainerDiskIsPulled(t *testing.T) {
	r, store := newRig(t), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	s := serving(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="disks"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	})
	server, auth := strings.TrimPrefix(s.URL, "http://"), remote.WithAuth(&authn.Basic{Username: "me", Password: "secret"})
	layered := func(entries ...entry) v1.Image {
		image := empty.Image
		for _, e := range entries {
			image = check.Must(mutate.AppendLayers(image, static.NewLayer(r.through(archive(t, e), "gzip"), types.DockerLayer)))(t)
		}
		return image
	}
	tag := func(repository string) name.Tag { return check.Must(name.NewTag(server + "/" + repository))(t) }
	pull := func(reference, login string) *driverv1.Image {
		i := fromRegistry(server + "/" + reference)
		i.Login = &driverv1.ImageLogin{RegistryConfig: fmt.Appendf(nil, `{"auths": {"http://%s/v1/": {"auth": %q}}}`, server, base64.StdEncoding.EncodeToString([]byte(login)))}
		return i
	}
	on := func(architecture string, image v1.Image) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	amd64 := layered(entry{name: "disk/old.img", data: other}, entry{name: "/disk/disk.qcow2", data: r.converted("a", "qcow2")}, entry{name: "etc/link", link: "/"})
	check.OK(t, remote.WriteIndex(tag("web:1"), mutate.AppendManifests(empty.Index,
		on("arm64", layered(entry{name: "disk/disk.img", data: other})), on("amd64", amd64)), auth))
	check.OK(t, remote.Write(tag("container"), layered(entry{name: "bin/sh", data: slices.Clone(content)}), auth))

	digest := check.Must(amd64.Digest())(t).String()
	check.Equal(t, r.gives(pull("web:1", "me:secret"), content).GetDigest(), digest)
	r.gives(pull("web@"+digest, "me:secret"), content)
	r.refuses(pull("web:1", "me:guess"), driver.ErrInvalid, "check the login")
	r.refuses(fromRegistry(server+"/web:1"), driver.ErrInvalid, "check the login")
	r.refuses(pull("web:2", "me:secret"), driver.ErrInvalid, "404")
	r.refuses(pull("container", "me:secret"), driver.ErrInvalid, "no file in /disk")
}
