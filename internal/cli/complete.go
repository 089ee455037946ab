package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const completionTime = 3 * time.Second

var (
	// placeholders has the kinds behind the words of a verb's form, and groupKinds those behind NAME.
	placeholders = map[string]string{"VM": "VirtualMachine", "SET": "VMSet", "PLAN": "MigrationPlan", "MIGRATION": "VMMigration", "PROVIDER": "Provider", "SNAPSHOT": "VMSnapshot"}
	groupKinds   = map[string]string{"drover": "VirtualMachine", "image": "VMImage", "network": "VMNetworkAttachment", "pool": "SandboxWarmPool", "sandbox": "Sandbox"}
	flagKinds    = map[string]string{"provider": "Provider", "from": "Provider", "to": "Provider", "class": "VMClass", "snapshot": "VMSnapshot", "pool": "SandboxWarmPool"}
)

// complete has the shell offer the names of objects.
func (a *app) complete(cmd *cobra.Command, path string) {
	for flag, kind := range flagKinds {
		if path != "network create" {
			// It fails for a flag that the verb lacks.
			_ = cmd.RegisterFlagCompletionFunc(flag, a.completer(kind))
		}
	}
	if path == "launch" {
		_, _ = cmd.RegisterFlagCompletionFunc("image", a.completer("VMImage")), cmd.RegisterFlagCompletionFunc("network", a.completer("VMNetworkAttachment"))
	}
	words := strings.Fields(strings.Replace(cmd.Use, "clone SOURCE NAME", "clone VM NEW", 1))[1:]
	if end := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") || word == "|" }); end >= 0 {
		words = words[:end]
	}
	if len(words) == 0 {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		word := words[min(len(args), len(words)-1)]
		if len(args) >= len(words) && !strings.Contains(word, "...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var kinds []string
		for choice := range strings.SplitSeq(strings.Trim(word, "[]."), "|") {
			if choice == "NAME" && cmd.Name() != "launch" && cmd.Name() != "create" {
				kinds = append(kinds, groupKinds[cmd.Parent().Name()])
			} else if choice == "FILE" || choice == "SOURCE" || choice == "TARGET" {
				return nil, cobra.ShellCompDirectiveDefault
			}
			kinds = append(kinds, placeholders[choice])
		}
		return a.completer(kinds...)(cmd, args, typed)
	}
}

func (a *app) completer(kinds ...string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		s, err := a.connect()
		for _, kind := range kinds {
			if err != nil || kind == "" {
				continue
			}
			namespaces := []string{s.namespace}
			if slices.Contains([]string{"Provider", "VMClass", "VMImage", "VMNetworkAttachment"}, kind) {
				namespaces = slices.Compact(append(namespaces, s.home(ctx)))
			}
			for _, namespace := range namespaces {
				list := &metav1.PartialObjectMetadataList{}
				list.SetGroupVersionKind(kindNamed(kind + "List"))
				_ = s.client.List(ctx, list, client.InNamespace(namespace))
				for _, item := range list.Items {
					if strings.HasPrefix(item.Name, typed) && !slices.Contains(args, item.Name) {
						names = append(names, item.Name)
					}
				}
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(names))), cobra.ShellCompDirectiveNoFileComp
	}
}
