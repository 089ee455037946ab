package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file gives each verb the flags and manners that it shares with others. They are known by their paths.

var (
	// watched has the kind whose changes a verb's output follows.
	watched = map[string]string{
		"list": "VirtualMachine", "describe": "VirtualMachine", "top": "", "snapshot list": "VMSnapshot", "image list": "VMImage", "network list": "VMNetworkAttachment",
		"provider list": "Provider", "pool list": "SandboxWarmPool", "sandbox list": "Sandbox", "migrate status": "MigrationPlan",
	}
	listing   = []string{"list", "top", "snapshot list", "image list", "network list", "provider list", "pool list", "sandbox list"}
	selecting = []string{"start", "stop", "restart", "delete", "set"}
	// rehearsable verbs write only objects, and can return without waiting for them.
	rehearsable = []string{
		"apply", "launch", "start", "stop", "restart", "delete", "set", "clone", "scale", "snapshot create", "snapshot restore", "snapshot delete", "rollout undo", "rollout restart",
		"image pull", "image delete", "network create", "network delete", "pool create", "pool scale", "pool delete", "sandbox delete", "migrate start", "migrate pause", "migrate cutover", "migrate rollback",
	}
	// losses has what a verb destroys, for its arguments.
	losses = map[string]string{
		"snapshot restore": "all that the VM has written since the snapshot", "snapshot delete": "these snapshots, and the way back to them",
		"sandbox delete": "these sandboxes with their files", "pool delete": "these pools with their idle sandboxes", "image delete": "these images, and no VM's disk",
	}
)

const (
	// A verb that is watched runs again after a change, but no sooner than leastPause, and after mostPause anyway.
	leastPause, mostPause = time.Second, 10 * time.Second
	clearScreen           = "\x1b[H\x1b[2J"
)

func (a *app) unify(cmd *cobra.Command, path string) {
	for _, child := range cmd.Commands() {
		a.unify(child, strings.TrimSpace(path+" "+child.Name()))
	}
	if cmd.Example == "" && examples[path] != "" {
		cmd.Example = "  drover " + strings.ReplaceAll(examples[path], "\n", "\n  drover ")
	}
	a.complete(cmd, path)
	flags := cmd.Flags()
	if slices.Contains(listing, path) || slices.Contains(selecting, path) {
		flags.VarP(&a.selector, "selector", "l", "take the objects with these labels, as in app=web,tier!=db")
	}
	if args := cmd.Args; slices.Contains(selecting, path) {
		cmd.Args = func(cmd *cobra.Command, given []string) error {
			if a.selector.Selector == nil {
				return args(cmd, given)
			} else if len(given) > 0 {
				return exitError{exitUsage, errors.New("give names or --selector, and not both")}
			}
			return nil
		}
	}
	if flags.Lookup("no-wait") != nil && flags.Lookup("wait") == nil {
		flags.BoolFunc("wait", "wait for the outcome, as it does without --no-wait", func(value string) error { return flags.Set("no-wait", fmt.Sprint(value == "false")) })
	}
	if path == "delete" || path == "doctor" || losses[path] != "" {
		flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	}
	if run := cmd.RunE; losses[path] != "" {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := a.confirm(cmd.Context(), losses[path]+": "+strings.Join(args, " ")); err != nil {
				return err
			}
			return run(cmd, args)
		}
	}
	if slices.Contains(rehearsable, path) {
		a.addDryRun(cmd)
	}
	if kind, follows := watched[path]; follows {
		a.addWatch(cmd, kind)
	}
}

// selector is the flag --selector. It is nil if that is not given.
type selector struct{ labels.Selector }

func (*selector) String() string { return "" }
func (*selector) Type() string   { return "labels" }

func (s *selector) Set(text string) (err error) {
	if s.Selector, err = labels.Parse(text); err == nil && s.Empty() {
		return errors.New("an empty one would take everything; name a label")
	}
	return err
}

func (s *selector) ApplyToList(options *client.ListOptions) { options.LabelSelector = s.Selector }

// confirm asks only on a terminal.
func (a *app) confirm(ctx context.Context, loss string) error {
	if _, isTerminal := terminal(a.in); !isTerminal || a.dryRun {
		return nil
	}
	return a.insist(ctx, "This destroys "+printable(loss)+"\n")
}

// insist asks a script too, unless it has given --yes.
func (a *app) insist(ctx context.Context, warning string) error {
	answer := map[bool]string{true: "yes"}[a.yes]
	if err := a.prompter().ask(ctx, &answer, warning+"Type yes to go on", "--yes", false); err != nil || !strings.EqualFold(answer, "yes") {
		return errors.New("nothing has changed; to go on, answer yes or give --yes")
	}
	return nil
}

func (a *app) addWatch(cmd *cobra.Command, kind string) {
	run, follow := cmd.RunE, cmd.Flags().BoolP("watch", "w", false, "show it again whenever it changes, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*follow {
			return run(cmd, args)
		}
		s, err := a.connect()
		all, _ := cmd.Flags().GetBool("all-namespaces")
		out, between, shown := a.out, "\n", ""
		if _, isTerminal := terminal(out); isTerminal {
			between = clearScreen
		} else if cmd.Flag("output").Value.String() == "yaml" {
			between = "---\n"
		}
		for ctx := cmd.Context(); err == nil && ctx.Err() == nil; {
			awaitChange, text := s.changes(ctx, kind, s.scope(all)), &bytes.Buffer{}
			a.out = text
			if err = run(cmd, args); err == nil && text.String() != shown {
				_, err = io.WriteString(out, map[bool]string{true: between}[shown != "" || between == clearScreen]+text.String())
				shown, a.err = text.String(), io.Discard
			}
			if err == nil {
				awaitChange()
			}
		}
		return errors.Join(err, cmd.Context().Err())
	}
}

// changes returns what waits for the next change to an object of a kind, from now on. Without a kind that only pauses.
func (s *session) changes(ctx context.Context, kind string, scope client.InNamespace) (await func()) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kindNamed(kind + "List"))
	known := kind != "" && s.client.List(ctx, list, scope, client.Limit(1)) == nil
	return func() {
		select {
		case <-ctx.Done():
		case <-time.After(leastPause):
		}
		ctx, cancel := context.WithTimeout(ctx, mostPause)
		defer cancel()
		if !known {
			return
		} else if events, err := s.client.Watch(ctx, list, scope, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}); err == nil {
			<-events.ResultChan()
			events.Stop()
		}
	}
}
