package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/catalog"
)

func (a *app) imageCommand() *cobra.Command {
	return group("image", "Fetch, list and delete images", a.pullCommand(), a.importCommand(), a.listImagesCommand(), a.deleteImageCommand())
}

func (a *app) listImagesCommand() *cobra.Command {
	var (
		all, known bool
		output     format
	)
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List images, or the catalog", Args: names(0, 0)}
	list := a.withSession(func(ctx context.Context, s *session, _ []string) error {
		var images api.VMImageList
		if err := s.client.List(ctx, &images, s.scope(all), &s.selector); err != nil {
			return err
		}
		rows := newTable(all)
		rows.add("NAMESPACE", "NAME", "STATE", "SIZE", "FORMAT", "AVAILABLE ON", "AGE")
		for i := range images.Items {
			image := presentable(&images.Items[i])
			state, size := string(cmp.Or(image.Status.Phase, api.ImagePhasePending)), ""
			if progress := image.Status.ImportProgress; progress != nil {
				state += " " + describeProgress(progress)
			} else {
				rows.note(image, image.Status.Conditions)
			}
			if image.Status.Size != nil {
				size = inBytes(image.Status.Size.Value())
			}
			rows.add(image.Namespace, image.Name, state, size, string(image.Status.Format), strings.Join(image.Status.AvailableOn, ","),
				duration.HumanDuration(time.Since(image.CreationTimestamp.Time)))
		}
		return output.print(s.out, listOf(images.Items), rows.String())
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !known {
			return list(cmd, args)
		}
		rows := newTable(false)
		rows.add("", "NAME", "URL")
		for _, entry := range catalog.All() {
			rows.add("", entry.Name, entry.URL)
		}
		return output.print(a.out, catalog.All(), rows.String())
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list the images of every namespace")
	cmd.Flags().BoolVar(&known, "catalog", false, "list the cloud images that Drover knows by name")
	output.addTo(cmd)
	return cmd
}

func (a *app) deleteImageCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME...", Short: "Delete images; VMs that were made from them keep their disks", Args: names(1, -1),
		RunE: a.withSession(func(ctx context.Context, s *session, args []string) error {
			images := make([]api.VMImage, len(args))
			for i, name := range args {
				if err := s.client.Get(ctx, s.key(strings.ReplaceAll(name, ":", "-")), &images[i]); apierrors.IsNotFound(err) {
					return fmt.Errorf("there is no VMImage %s in the namespace %s; see: drover image list", name, s.namespace)
				} else if err != nil {
					return err
				}
			}
			var errs []error
			for _, image := range images {
				err := client.IgnoreNotFound(s.client.Delete(ctx, &image, client.Preconditions{UID: &image.UID}))
				if errs = append(errs, err); err == nil {
					fmt.Fprintln(s.out, image.Name, "is deleted")
				}
			}
			return errors.Join(errs...)
		}),
	}
}
