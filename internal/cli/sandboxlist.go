package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
)

func (a *app) sandboxListCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{Use: "list", Short: "List Sandboxes and leases", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		var (
			objects agents.SandboxList
			leases  gateway.LeaseList
			items   = []any{}
		)
		body, err := s.ask(ctx, http.MethodGet, gateway.LeasesPath(string(s.scope(all))), nil)
		if err := cmp.Or(err, json.Unmarshal(body, &leases), s.client.List(ctx, &objects, s.scope(all), &s.selector)); err != nil {
			return err
		} else if s.selector.Selector != nil {
			leases.Items = slices.DeleteFunc(leases.Items, func(l gateway.Lease) bool { return !s.selector.Matches(labels.Set(l.Labels)) })
		}
		rows := newTable(all)
		rows.add("NAMESPACE", "NAME", "KIND", "STATE", "ADDRESS", "NODE", "ENDS IN")
		left := func(end *metav1.Time) string {
			if end == nil {
				return ""
			}
			return duration.HumanDuration(max(0, time.Until(end.Time)))
		}
		for _, object := range objects.Items {
			ready := cmp.Or(meta.FindStatusCondition(object.Status.Conditions, agents.ConditionReady), &metav1.Condition{})
			state := map[string]string{"DependenciesReady": "Running", "DependenciesNotReady": "Starting", "": "Starting"}[ready.Reason]
			state = cmp.Or(state, strings.TrimPrefix(strings.TrimPrefix(ready.Reason, "Sandbox"), "Pod"))
			rows.add(object.Namespace, object.Name, "Sandbox", state, strings.Join(object.Status.PodIPs, ""), object.Status.NodeName, left(object.Spec.ShutdownTime))
			rows.noteUnready(&object, object.Status.Conditions)
			items = append(items, presentable(&object))
		}
		for _, l := range leases.Items {
			rows.add(l.Namespace, l.Name, "lease", string(l.Status.Phase), l.Status.Address, l.Status.Node, left(&l.Status.Deadline))
			items = append(items, l)
		}
		return output.print(s.out, listOf(items), rows.String())
	})
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list those of every namespace")
	output.addTo(cmd)
	return cmd
}

func (a *app) sandboxLogsCommand() *cobra.Command {
	return &cobra.Command{Use: "logs NAME", Short: "Show the end of a container's output", Args: names(1, 1), RunE: a.withSession(func(ctx context.Context, s *session, args []string) error {
		log, err := s.ask(ctx, http.MethodGet, gateway.SandboxPath(s.namespace, args[0], gateway.Log), map[string][]string{"container": {a.container}})
		if err != nil {
			return err
		}
		_, err = s.guestsText().Write(log)
		return err
	})}
}

func (a *app) sandboxAccessCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "access [NAME]", Short: "Print the router's URL for the SDKs and, for one sandbox, its own token", Args: names(0, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		var (
			inventories ext.NodeInventoryList
			given       gateway.Lease
		)
		err := s.client.List(ctx, &inventories)
		if len(args) > 0 && err == nil {
			err = s.post(ctx, gateway.SandboxPath(s.namespace, args[0], gateway.Token), given, &given)
		}
		if err != nil || len(inventories.Items) == 0 {
			return cmp.Or(err, errors.New("there is no node for sandboxes"))
		}
		at := max(0, slices.IndexFunc(inventories.Items, func(i ext.NodeInventory) bool { return i.Name == given.Status.Node }))
		access := map[string]string{"url": inventories.Items[at].Annotations[agents.AnnotationRouter], "token": given.Status.Token}
		return output.print(s.out, access, fmt.Sprintln(strings.TrimSpace(access["url"]+" "+access["token"])))
	})
	output.addTo(cmd)
	return cmd
}
