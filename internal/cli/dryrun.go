package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-vm/drover/internal/gateway"
)

// addDryRun has the API server check each write, and store none. What the verb would say of its deeds is left out.
func (a *app) addDryRun(cmd *cobra.Command) {
	run := cmd.RunE
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "have the API server check the request, and store nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !a.dryRun {
			return run(cmd, args)
		}
		// Each verb has only some of these.
		_, _, _ = cmd.Flags().Set("no-wait", "true"), cmd.Flags().Set("wait", "false"), cmd.Flags().Set("yes", "true")
		if a.deeds = a.err; cmd.Flag("output") == nil || cmd.Flag("output").Value.String() == "" {
			a.deeds, a.out = a.out, io.Discard
		}
		return run(cmd, args)
	}
}

// pretender is where a dry run is enforced, so that no verb can forget it.
type pretender struct {
	next  http.RoundTripper
	deeds io.Writer
}

func (p pretender) RoundTrip(r *http.Request) (*http.Response, error) {
	verb := map[string]string{http.MethodPost: "create", http.MethodPut: "change", http.MethodPatch: "change", http.MethodDelete: "delete"}[r.Method]
	if verb == "" {
		return p.next.RoundTrip(r)
	} else if strings.Contains(r.URL.Path, "/apis/"+gateway.GroupVersion.String()+"/") {
		return nil, errors.New("that has no dry run")
	}
	r, object := r.Clone(r.Context()), path.Base(path.Dir(r.URL.Path))+"/"+path.Base(r.URL.Path)
	query := r.URL.Query()
	query.Set("dryRun", metav1.DryRunAll)
	r.URL.RawQuery = query.Encode()
	if r.Method == http.MethodDelete {
		// The server passes over the query of a deletion that has options in its body.
		r.Body, r.ContentLength, r.GetBody = http.NoBody, 0, nil
	} else if r.Method == http.MethodPost && r.GetBody != nil {
		var created metav1.PartialObjectMetadata
		if body, err := r.GetBody(); err == nil && json.NewDecoder(body).Decode(&created) == nil {
			object = path.Base(r.URL.Path) + "/" + created.Name + created.GenerateName
		}
	}
	response, err := p.next.RoundTrip(r)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		fmt.Fprintln(p.deeds, "would", map[bool]string{true: "create", false: verb}[response.StatusCode == http.StatusCreated], object)
	}
	return response, err
}
