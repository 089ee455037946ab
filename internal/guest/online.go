package guest

import (
	"context"
	"slices"
)

// BringOnline has a guest use the CPUs and memory that were added to it. It is a try: Windows and many distributions do
// this by themselves, and an agent may be barred from it.
func BringOnline(ctx context.Context, agent Caller) {
	for _, kind := range []struct{ commands, argument, key string }{{"vcpus", "vcpus", "logical-id"}, {"memory-blocks", "mem-blks", "phys-index"}} {
		var parts []map[string]any
		if agent.Call(ctx, "guest-get-"+kind.commands, nil, &parts) != nil {
			continue
		}
		parts = slices.DeleteFunc(parts, func(part map[string]any) bool { return part["online"] != false })
		for i, part := range parts {
			parts[i] = map[string]any{kind.key: part[kind.key], "online": true}
		}
		if len(parts) > 0 {
			var result any
			_ = agent.Call(ctx, "guest-set-"+kind.commands, map[string]any{kind.argument: parts}, &result)
		}
	}
}
