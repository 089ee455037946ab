package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/catalog"
	"github.com/drover-vm/drover/internal/gateway"
)

var (
	imageSuffixes = regexp.MustCompile(`(\.(qcow2|img|raw|vmdk|vhdx?|vdi|iso|ov[af]|tar|tgz|gz|xz|zst|bz2))+$|@.*`)
	notInName     = regexp.MustCompile(`[^a-z0-9]{2,}|[^a-z0-9.]`)
)

// imageName makes an object's name of a file's, or of a catalog or registry name.
func imageName(source string) string {
	name := imageSuffixes.ReplaceAllString(strings.ToLower(path.Base(source)), "")
	return cmp.Or(strings.Trim(notInName.ReplaceAllString(name, "-"), "-."), "image")
}

// ensureImage creates an image, or takes the one that has its name and source. One that has failed is made anew, which
// is how a user asks for another try.
func (s *session) ensureImage(ctx context.Context, name string, spec api.VMImageSpec) (*api.VMImage, error) {
	wanted := &api.VMImage{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, Spec: spec}
	err := s.client.Create(ctx, wanted)
	if !apierrors.IsAlreadyExists(err) {
		return wanted, err
	}
	image := &api.VMImage{}
	if err := s.client.Get(ctx, s.key(name), image); err != nil {
		return nil, err
	}
	switch same := equality.Semantic.DeepDerivative(spec.Source, image.Spec.Source); {
	case image.Status.Phase == api.ImagePhaseFailed && (same || image.Status.LastPrepareTime == nil) && madeByUs(image):
		if err := s.client.Delete(ctx, image, client.Preconditions{ResourceVersion: &image.ResourceVersion}); err != nil {
			return nil, err
		}
		return wanted, s.client.Create(ctx, wanted)
	case !same:
		return nil, fmt.Errorf("there already is a VMImage %s from another source; give --name, or run: drover image delete %[1]s", name)
	}
	return image, nil
}

// madeByUs says that no manifest, and no edit, is behind an image.
func madeByUs(image *api.VMImage) bool {
	for _, entry := range image.ManagedFields {
		if entry.Subresource == "" && (entry.Manager != fieldManager || entry.Operation != metav1.ManagedFieldsOperationUpdate) {
			return false
		}
	}
	return true
}

// catalogImage uses the home namespace's copy of a catalog image if that is ready, which saves a download.
func (s *session) catalogImage(ctx context.Context, name string) (*api.VMImage, error) {
	entry, err := catalog.Find(name)
	if err != nil {
		return nil, err
	}
	shared := &api.VMImage{}
	err = s.client.Get(ctx, client.ObjectKey{Namespace: s.home(ctx), Name: imageName(entry.Name)}, shared)
	if err == nil && shared.Spec.Source.Catalog == entry.Name && shared.Status.Ready {
		return shared, nil
	}
	return s.ensureImage(ctx, imageName(entry.Name), api.VMImageSpec{Source: api.ImageSource{Catalog: entry.Name}})
}

// newImage holds the flags that pull and import share.
type newImage struct {
	name            string
	windows, noWait bool
	output          format
}

func (n *newImage) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&n.name, "name", "", "name for the VMImage (default: made from the source's)")
	cmd.Flags().BoolVar(&n.windows, "windows", false, "give its VMs the devices that suit Windows")
	n.output.addTo(cmd)
}

func (n *newImage) ensure(ctx context.Context, s *session, from string, source api.ImageSource) (*api.VMImage, error) {
	spec := api.VMImageSpec{Source: source}
	if n.windows {
		spec.Distribution = &api.OSDistribution{Family: "windows"}
	}
	return s.ensureImage(ctx, cmp.Or(n.name, imageName(from)), spec)
}

func (n *newImage) finish(ctx context.Context, s *session, image *api.VMImage) error {
	if n.noWait {
		return n.output.print(s.out, presentable(image), image.Name+": the request is stored\n")
	}
	image, err := s.awaitImage(ctx, image, isPrepared)
	if err != nil {
		return err
	}
	return n.output.print(s.out, presentable(image), fmt.Sprintf("%s is ready; use it with: drover launch NAME --image %[1]s\n", image.Name))
}

func (a *app) pullCommand() *cobra.Command {
	var (
		n        newImage
		checksum string
	)
	cmd := &cobra.Command{
		Use:   "pull SOURCE",
		Short: "Have the Providers download an image: from the catalog, a URL or a registry",
		Example: "  drover image pull debian:13\n  drover image pull https://example.com/web.qcow2.xz --checksum sha256:HEX\n" +
			"  drover image pull docker://registry.example.com/disks/web:1",
		Args: names(1, 1),
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		source, from, err := sourceOf(args[0], checksum)
		if err != nil {
			return err
		}
		image, err := n.ensure(ctx, s, from, source)
		if err != nil {
			return err
		}
		return n.finish(ctx, s, image)
	})
	cmd.Flags().StringVar(&checksum, "checksum", "", "what a URL's content must have: SHA-256, or with a prefix such as sha512:")
	cmd.Flags().BoolVar(&n.noWait, "no-wait", false, "return once the request is stored")
	n.addTo(cmd)
	return cmd
}

// sourceOf also returns the part of text that names the image.
func sourceOf(text, checksum string) (_ api.ImageSource, from string, _ error) {
	switch address, err := url.Parse(text); {
	case err == nil && (address.Scheme == "http" || address.Scheme == "https"):
		return api.ImageSource{HTTP: &api.HTTPImageSource{URL: text, Checksum: checksum}}, address.Path, nil
	case checksum != "":
		return api.ImageSource{}, "", errors.New("--checksum goes with a URL; the catalog and registries have their own")
	case strings.HasPrefix(text, "docker://"):
		return api.ImageSource{Registry: &api.RegistryImageSource{Image: strings.TrimPrefix(text, "docker://")}}, text, nil
	}
	entry, err := catalog.Find(text)
	if err != nil {
		err = fmt.Errorf("%w; or give a URL, or docker:// and a reference", err)
	}
	return api.ImageSource{Catalog: entry.Name}, entry.Name, err
}

func (a *app) importCommand() *cobra.Command {
	var (
		n      newImage
		layout string
	)
	cmd := &cobra.Command{Use: "import FILE", Short: "Send an image file from this computer to the Providers", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		f, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer f.Close()
		sum := sha256.New()
		if err := s.readAll(f, "reading", func(content io.Reader) error { _, err := io.Copy(sum, content); return err }); err != nil {
			return err
		}
		upload := &api.UploadImageSource{Checksum: fmt.Sprintf("sha256:%x", sum.Sum(nil)), Format: api.ImageFormat(strings.ToLower(layout))}
		image, err := n.ensure(ctx, s, args[0], api.ImageSource{Upload: upload})
		if err != nil {
			return err
		}
		if err := s.upload(ctx, image, f); err != nil {
			return errors.Join(err, s.withdrawImage(ctx, image))
		}
		return n.finish(ctx, s, image)
	})
	cmd.Flags().StringVar(&layout, "format", "", "format of the disk (default: what its content shows)")
	n.addTo(cmd)
	return cmd
}

// readAll hands use the whole of f, and shows how far it has read.
func (s *session) readAll(f *os.File, stage string, use func(io.Reader) error) error {
	info, err := f.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", f.Name())
	}
	m := s.newMeter(path.Base(f.Name()))
	defer m.close()
	return use(m.reading(io.NewSectionReader(f, 0, info.Size()), stage, info.Size()))
}

func (s *session) upload(ctx context.Context, image *api.VMImage, f *os.File) error {
	image, err := s.awaitImage(ctx, image, func(image *api.VMImage) bool { return len(image.Status.ProviderStatus) > 0 })
	if err != nil {
		return err
	}
	for provider, state := range image.Status.ProviderStatus {
		if state.Available {
			continue
		}
		request, err := s.request(http.MethodPut, gateway.UploadPath(image.Namespace, image.Name), url.Values{"provider": {provider}})
		if err != nil {
			return err
		}
		err = s.readAll(f, "sending to "+provider, func(content io.Reader) error { return request.Body(content).Do(ctx).Error() })
		if err != nil {
			return fmt.Errorf("%s: %w", f.Name(), err)
		}
	}
	return nil
}

// withdrawImage deletes the object of an upload that no Provider has taken.
func (s *session) withdrawImage(ctx context.Context, image *api.VMImage) error {
	ctx = context.WithoutCancel(ctx)
	if err := s.client.Get(ctx, client.ObjectKeyFromObject(image), image); err != nil || image.Status.Ready || !madeByUs(image) {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(s.client.Delete(ctx, image, client.Preconditions{UID: &image.UID}))
}
