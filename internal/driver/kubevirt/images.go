package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	uploadv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/upload/v1beta1"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// InspectImage finds what no cluster can do for an image.
func InspectImage(wanted *driverv1.Image) *driverv1.Findings {
	c := driver.NewChecker()
	c.RefuseIf(wanted.GetTemplate() != nil || wanted.GetLibraryItem() != nil, "template", "KubeVirt has no templates; name a DataVolume")
	c.LeavesLayout(wanted.GetStorage(), "CDI keeps every disk raw")
	return c.Findings
}

// PrepareImage implements driver.Images.
func (d *Driver) PrepareImage(ctx context.Context, wanted *driverv1.Image) (*driverv1.ImageState, error) {
	findings := InspectImage(wanted)
	if err := d.ready(ctx); err != nil || len(findings.GetRefusals()) > 0 {
		return &driverv1.ImageState{Findings: findings}, err
	} else if wanted.GetVolume() != nil {
		return d.findVolume(ctx, wanted)
	} else if id := manifest.Direct(d.config, wanted); id != "" {
		return &driverv1.ImageState{Id: id, Findings: findings}, nil
	}
	return d.PrepareWithoutLayout(ctx, wanted, findings)
}

// UploadImage implements driver.Images. The next PrepareImage sends it on to the cluster.
func (d *Driver) UploadImage(ctx context.Context, wanted *driverv1.Image, content io.Reader) error {
	return d.UploadWithoutLayout(ctx, wanted, InspectImage(wanted), content)
}

// findVolume is only for those whom the Provider trusts, as a PVC may be anyone's disk.
func (d *Driver) findVolume(ctx context.Context, wanted *driverv1.Image) (*driverv1.ImageState, error) {
	if !d.config.Trusts(wanted.GetRef().GetNamespace(), wanted.GetHostAccess()) {
		refusal := driver.Finding("volume", "only an image in the Provider's or the home namespace may name a volume of KubeVirt's cluster")
		return &driverv1.ImageState{Findings: &driverv1.Findings{Refusals: []*driverv1.Finding{refusal}}}, nil
	}
	namespace, name, pvc := cmp.Or(wanted.GetVolume().GetNamespace(), d.namespace), wanted.GetVolume().GetName(), &corev1.PersistentVolumeClaim{}
	if err := d.read(ctx, namespace, name, pvc); apierrors.IsNotFound(err) {
		return nil, driver.Errorf(driver.ErrNotFound, "KubeVirt's cluster has no DataVolume or PersistentVolumeClaim %s/%s", namespace, name)
	} else if err != nil {
		return nil, err
	}
	for _, v := range d.all() {
		if namespace == d.namespace && v.record != nil && v.owner.GetNamespace() != wanted.GetRef().GetNamespace() && (v.uses(name) || v.record.Owns(name)) {
			return nil, driver.Errorf(driver.ErrInvalid, "%s is a disk of a VM of another namespace", name)
		}
	}
	state := &driverv1.ImageState{Id: manifest.PVCImage(namespace, name), Path: namespace + "/" + name}
	state.SizeBytes, _ = manifest.Found{PVC: pvc}.Size()
	d.sizes.Store(state.GetId(), state.GetSizeBytes())
	return state, nil
}

// shelf keeps the image store's content in DataVolumes, from which CDI clones each disk.
type shelf struct{ d *Driver }

// prefix keeps the images of two Providers in one namespace apart, as each removes those that it does not need.
func (s shelf) prefix() string {
	return fmt.Sprintf("drover-image-%.8s-", driver.Slot(&driverv1.Owner{Namespace: s.d.config.Namespace, Name: s.d.config.Name}))
}

const contentKey = "drover.dev/content"

func (s shelf) name(content string, wanted *driverv1.Image) string {
	return fmt.Sprintf("%s%.16s", s.prefix(), driver.Slot(&driverv1.Owner{Namespace: wanted.GetStorage().GetPool(), Name: content}))
}

// Place implements image.Shelf.
func (s shelf) Place(_ context.Context, content string, wanted *driverv1.Image) (id, path string, _ error) {
	name := s.name(content, wanted)
	if found := s.d.world().Find(name); found.Filled() && found.DataVolume != nil {
		path = s.d.namespace + "/" + name
	}
	return manifest.PVCImage("", name), path, nil
}

// Put implements image.Shelf.
func (s shelf) Put(ctx context.Context, content string, wanted *driverv1.Image, file string, progress func(sent, total uint64)) error {
	d, name := s.d, s.name(content, wanted)
	size, err := disk.VirtualSize(file)
	if found := d.world().Find(name); err != nil || found.Filled() && found.DataVolume != nil {
		return err
	} else if err := d.removeVolume(ctx, name); err != nil {
		return err
	}
	// In storage, CDI adds what a file system takes.
	w := d.world()
	w.Config.KubeVirt.StorageTarget = "storage"
	dv := &cdi.DataVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{contentKey: content, "cdi.kubevirt.io/storage.bind.immediate.requested": "true"}},
		Spec:       w.DataVolume(nil, &driverv1.Volume{StorageClass: wanted.GetStorage().GetPool()}, size),
	}
	dv.Spec.Source, dv.Spec.Storage.VolumeMode = &cdi.DataVolumeSource{Upload: &cdi.DataVolumeSourceUpload{}}, new(corev1.PersistentVolumeFilesystem)
	if err = d.create(ctx, dv); err == nil {
		err = s.reach(ctx, name, cdi.UploadReady)
	}
	if err == nil {
		err = s.upload(ctx, name, file, progress)
	}
	if err == nil {
		err = s.reach(ctx, name, cdi.Succeeded)
	}
	return err
}

func (s shelf) reach(ctx context.Context, name string, phase cdi.DataVolumePhase) (failure error) {
	for {
		err := s.d.await(ctx, "CDI is at work", func() bool {
			found := s.d.volume(name)
			if failure = failureOf(found.DataVolume); found.DataVolume == nil {
				failure = fmt.Errorf("the DataVolume %s has been deleted", name)
			}
			return failure != nil || found.DataVolume.Status.Phase == phase && found.PVC != nil
		})
		if !errors.Is(err, driver.ErrUnderWay) {
			return cmp.Or(err, failure)
		}
	}
}

// proxy returns the address of CDI's upload proxy, and a client for it. The Provider's CA is for that.
func (s shelf) proxy(ctx context.Context) (string, *http.Client, error) {
	var settings cdi.CDIConfig
	if err := s.d.read(ctx, "", "config", &settings); err != nil {
		return "", nil, fmt.Errorf("find CDI's upload proxy: %w", err)
	}
	address, config := *cmp.Or(settings.Status.UploadProxyURL, new("")), s.d.config
	if address == "" {
		return "", nil, driver.Errorf(driver.ErrUnsupported, "CDI's upload proxy has no address; expose it, and set spec.config.uploadProxyURLOverride of the CDI object")
	} else if ca := *cmp.Or(settings.Status.UploadProxyCA, new("")); len(config.CA) == 0 && ca != "" {
		config.CA = []byte(ca)
	}
	tls, err := config.TLS()
	guard := urlguard.Guard{Loopback: config.HostAccess}
	return "https://" + strings.TrimSuffix(strings.TrimPrefix(address, "https://"), "/") + "/v1beta1/upload", &http.Client{Transport: guard.Transport(tls), CheckRedirect: guard.CheckRedirect}, err
}

func (s shelf) upload(ctx context.Context, name, file string, progress func(sent, total uint64)) error {
	address, client, err := s.proxy(ctx)
	token := &uploadv1.UploadTokenRequest{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: uploadv1.UploadTokenRequestSpec{PvcName: name}}
	if err == nil {
		err = s.d.create(ctx, token)
	}
	if err != nil {
		return err
	}
	content, err := image.OpenMetered(file, progress)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, content)
	if err != nil {
		return err
	}
	request.ContentLength, request.Close = int64(content.Total), true
	request.Header.Set("Authorization", "Bearer "+token.Status.Token)
	response, err := client.Do(request)
	if err != nil {
		return driver.Unreachable(address, urlguard.Cause(err))
	}
	defer func() { _ = response.Body.Close() }()
	if said, _ := io.ReadAll(io.LimitReader(response.Body, 500)); response.StatusCode != http.StatusOK {
		return fmt.Errorf("CDI has refused the image with %s: %q", response.Status, said)
	}
	return nil
}

// Sweep implements image.Shelf. A disk is a copy, so only one that has yet to be filled needs its image.
func (s shelf) Sweep(ctx context.Context, keep func(content string) bool) error {
	if err := s.d.ready(ctx); err != nil {
		return err
	}
	var sources []*cdi.DataVolumeSource
	for _, v := range s.d.all() {
		for _, t := range v.Spec.DataVolumeTemplates {
			if !s.d.world().Find(t.Name).Filled() {
				sources = append(sources, t.Spec.Source)
			}
		}
	}
	contents := map[string]string{}
	s.d.locked(func() {
		for name, obj := range s.d.objects[kindOf(&cdi.DataVolume{})] {
			if dv := obj.(*cdi.DataVolume); strings.HasPrefix(name, s.prefix()) {
				contents[name] = dv.Annotations[contentKey]
			} else if dv.Status.Phase != cdi.Succeeded {
				sources = append(sources, dv.Spec.Source)
			}
		}
	})
	for name, content := range contents {
		if keep(content) || slices.ContainsFunc(sources, func(from *cdi.DataVolumeSource) bool { return from != nil && from.PVC != nil && from.PVC.Name == name }) {
			continue
		} else if err := s.d.removeVolume(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
