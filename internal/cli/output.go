package cli

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// format is the flag --output. Empty is text for people.
type format string

func (f *format) addTo(cmd *cobra.Command) { cmd.Flags().VarP(f, "output", "o", "print json or yaml") }

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("give json or yaml")
	}
	*f = format(value)
	return nil
}

// print writes value in the format asked for, or else text.
func (f *format) print(w io.Writer, value any, text string) (err error) {
	data := []byte(printable(text))
	switch *f {
	case "json":
		data, err = json.MarshalIndent(value, "", "  ")
		data = append(data, '\n')
	case "yaml":
		data, err = yaml.Marshal(value)
	}
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// listOf wraps items as kubectl does, so that `apply -f` can read them again.
func listOf[T any](items []T) any {
	return map[string]any{"apiVersion": "v1", "kind": "List", "items": append([]T{}, items...)}
}

// oneOrList leaves a single item as it is.
func oneOrList[T any](items []T) any {
	if len(items) == 1 {
		return items[0]
	}
	return listOf(items)
}
