package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	"github.com/drover-vm/drover/internal/sandbox"
)

func (a *app) poolCommand() *cobra.Command {
	return group("pool", "Keep sandboxes ready", a.poolCreateCommand(), a.poolListCommand(), a.poolScaleCommand(), a.poolDeleteCommand())
}

// isFilling says that nothing is amiss with a pool.
func isFilling(ready *metav1.Condition) bool {
	return awaitsNode(ready) || ready.Status == metav1.ConditionTrue || strings.HasSuffix(ready.Message, " are ready") || strings.HasSuffix(ready.Message, sandbox.Underway)
}

func (s *session) awaitPool(ctx context.Context, p patience, pool *ext.SandboxWarmPool) error {
	if p.noWait {
		return nil
	}
	ctx, cancel := p.within(ctx)
	defer cancel()
	pool, err := track(ctx, s, pool.Name, pool, &ext.SandboxWarmPoolList{}, func(pool *ext.SandboxWarmPool, m *meter) (bool, error) {
		ready := meta.FindStatusCondition(pool.Status.Conditions, agents.ConditionReady)
		switch {
		case ready == nil || ready.ObservedGeneration != pool.Generation:
			return false, nil
		case !isFilling(ready):
			return false, errors.New(ready.Message)
		case ready.Status != metav1.ConditionTrue:
			m.show("it is being filled", nil)
		}
		return ready.Status == metav1.ConditionTrue, nil
	})
	if err == nil {
		_, err = fmt.Fprintf(s.out, "%s has %d ready\n", pool.Name, pool.Status.ReadyReplicas)
	}
	return err
}

func (a *app) poolCreateCommand() *cobra.Command {
	var (
		sh       shaping
		p        patience
		replicas int32
	)
	cmd := &cobra.Command{Use: "create NAME", Short: "Make a SandboxWarmPool, and a SandboxTemplate that goes with it", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) (err error) {
		named := metav1.ObjectMeta{Namespace: s.namespace, Name: args[0]}
		template, pool := &ext.SandboxTemplate{ObjectMeta: named}, &ext.SandboxWarmPool{ObjectMeta: named}
		pool.Spec = ext.SandboxWarmPoolSpec{Replicas: &replicas, SandboxTemplateRef: ext.Reference{Name: template.Name}}
		if template.Spec.Blueprint, err = sh.blueprint(); err == nil {
			err = s.client.Create(ctx, template)
		}
		if err != nil {
			return err
		} else if err := s.client.Create(ctx, pool); err != nil {
			return errors.Join(err, s.client.Delete(ctx, template))
		}
		before := template.DeepCopy()
		template.OwnerReferences = []metav1.OwnerReference{{APIVersion: ext.GroupVersion.String(), Kind: "SandboxWarmPool", Name: pool.Name, UID: pool.UID}}
		if err := s.client.Patch(ctx, template, client.MergeFrom(before)); err != nil {
			return err
		}
		return s.awaitPool(ctx, p, pool)
	})
	sh.addTo(cmd)
	p.addTo(cmd)
	cmd.Flags().Int32Var(&replicas, "replicas", 1, "how many to keep ready")
	return cmd
}

func (a *app) poolScaleCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{Use: "scale NAME REPLICAS", Short: "Keep more or fewer ready", Args: names(2, 2)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		pool := &ext.SandboxWarmPool{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: args[0]}}
		if replicas, err := strconv.ParseUint(args[1], 10, 31); err != nil {
			return fmt.Errorf("%q is no number of members", args[1])
		} else if err := s.client.Patch(ctx, pool, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas))); err != nil {
			return err
		}
		return s.awaitPool(ctx, p, pool)
	})
	p.addTo(cmd)
	return cmd
}

func (a *app) poolListCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{Use: "list", Short: "List pools, and what is the matter with any", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		var pools ext.SandboxWarmPoolList
		if err := s.client.List(ctx, &pools, s.scope(all), &s.selector); err != nil {
			return err
		}
		rows := newTable(all)
		rows.add("NAMESPACE", "NAME", "READY", "TEMPLATE")
		for i := range pools.Items {
			pool := &pools.Items[i]
			rows.add(pool.Namespace, pool.Name, fmt.Sprint(pool.Status.ReadyReplicas, "/", *cmp.Or(pool.Spec.Replicas, new(int32(1)))), pool.Spec.SandboxTemplateRef.Name)
			rows.noteUnready(pool, pool.Status.Conditions)
			presentable(pool)
		}
		return output.print(s.out, listOf(pools.Items), rows.String())
	})
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list those of every namespace")
	output.addTo(cmd)
	return cmd
}

func (a *app) poolDeleteCommand() *cobra.Command {
	return &cobra.Command{Use: "delete NAME...", Short: "Delete pools; what they have given out stays", Args: names(1, -1), RunE: a.withSession(func(ctx context.Context, s *session, args []string) (err error) {
		for _, name := range args {
			err = errors.Join(err, s.client.Delete(ctx, &ext.SandboxWarmPool{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}}))
		}
		return err
	})}
}
