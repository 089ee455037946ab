package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/drover-vm/drover/internal/convert"
)

func (a *app) convertCommand() *cobra.Command {
	var files manifests
	cmd := &cobra.Command{
		Use: "convert -f FILE", Short: "Turn a KubeVirt MachineDeployment into a Provider and a node pool", Args: names(0, 0),
		Long: "Turn a MachineDeployment of machine-controller's KubeVirt provider into a Provider, a VMImage and a VMSet of nodes.\n\n" +
			"It prints their manifests, and changes nothing. What is left to do by hand goes to standard error.",
		Example: "  drover convert -f workers.yaml >pool.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			objects, err := files.objects(cmd.InOrStdin())
			if err != nil {
				return err
			}
			var manifests, notes strings.Builder
			for _, obj := range objects {
				pool, err := convert.MachineDeployment(obj)
				if err != nil {
					return fmt.Errorf("%s/%s: %w", strings.ToLower(obj.GetKind()), obj.GetName(), err)
				}
				for _, made := range pool.Objects() {
					text, _ := yaml.Marshal(made)
					fmt.Fprintf(&manifests, "---\n%s", text)
				}
				for _, note := range pool.Notes {
					fmt.Fprintf(&notes, "%s: %s\n", obj.GetName(), note)
				}
			}
			fmt.Fprint(cmd.ErrOrStderr(), notes.String())
			_, err = fmt.Fprint(cmd.OutOrStdout(), manifests.String())
			return err
		},
	}
	files.addTo(cmd)
	_ = cmd.MarkFlagRequired("filename")
	return cmd
}
