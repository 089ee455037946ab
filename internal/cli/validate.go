package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/drover-vm/drover/internal/validate"
)

func (a *app) validateCommand() *cobra.Command {
	var (
		files  manifests
		output format
	)
	cmd := &cobra.Command{Use: "validate -f FILE", Short: "Check manifests without a server, and name the line of each fault", Args: names(0, 0)}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		results, text, objects, failed := map[string]validate.Result{}, "", 0, false
		err := files.each(a.in, func(name string, file io.Reader) error {
			result, err := validate.File(cmd.Context(), file)
			for _, fault := range result.Faults {
				text, failed = text+fmt.Sprintf("%s:%d: %s\n", name, fault.Line, fault.Message), true
			}
			if results[name], objects = result, objects+result.Checked+result.Foreign; err == nil && len(result.Faults) == 0 {
				text += fmt.Sprintf("%s: %d valid, and %d of kinds that are not Drover's\n", name, result.Checked, result.Foreign)
			}
			return err
		})
		if err = errors.Join(err, output.print(a.out, results, text)); err == nil && failed {
			return exitError{code: exitFailed}
		} else if err == nil && objects == 0 {
			return errors.New("the manifests hold no objects")
		}
		return err
	}
	files.addTo(cmd)
	output.addTo(cmd)
	return cmd
}
