package networks

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/controller/refs"
)

// MaxListed is how many allocations a status holds.
const MaxListed = 256

const index = "drover.dev/claims"

// Selector picks claims from the cache.
type Selector string

// OfVM picks those of a VM.
func OfVM(vm client.ObjectKey) Selector { return Selector("vm/" + vm.String()) }

// OnNetwork picks those on a network.
func OnNetwork(network client.ObjectKey) Selector { return Selector("network/" + network.String()) }

// Pooled picks those from the pools of a namespace.
func Pooled(namespace string) Selector { return Selector("pooled/" + namespace) }

func ofAddress(namespace, address string) Selector {
	return Selector("address/" + namespace + "/" + address)
}

// NetworkOf returns the network that a claim is on.
func NetworkOf(claim *drover.IPClaim) client.ObjectKey {
	return client.ObjectKey{Namespace: claim.Namespace, Name: claim.Spec.Network}
}

// AddressOf is not valid for a claim that someone has made wrongly.
func AddressOf(claim *drover.IPClaim) netip.Addr {
	addr, _ := netip.ParseAddr(claim.Spec.Address)
	return addr
}

// scopeOf is where a claim's name makes its address unique.
func scopeOf(claim *drover.IPClaim) Selector {
	if claim.Spec.Pooled {
		return Pooled(claim.Namespace)
	}
	return OnNetwork(NetworkOf(claim))
}

// nameOf is a stored format: it is all that keeps two claims from having one address.
func nameOf(claim *drover.IPClaim) string {
	name := strings.ReplaceAll(AddressOf(claim).StringExpanded(), ":", "-")
	if network := claim.Spec.Network; !claim.Spec.Pooled && len(network) > 63 {
		name += fmt.Sprintf(".%x", sha256.Sum256([]byte(network)))
	} else if !claim.Spec.Pooled {
		name += "." + network
	}
	return name
}

func indexClaims(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &drover.IPClaim{}, index, func(obj client.Object) []string {
		claim := obj.(*drover.IPClaim)
		return slices.Compact([]string{
			string(OfVM(refs.ParseKey(claim.Spec.VM))), string(ofAddress(claim.Namespace, claim.Spec.Address)), string(OnNetwork(NetworkOf(claim))), string(scopeOf(claim)),
		})
	})
}

// Claims returns cached claims in the order of their addresses. They must not be changed.
func Claims(ctx context.Context, cache client.Reader, which Selector) ([]*drover.IPClaim, error) {
	var list drover.IPClaimList
	err := cache.List(ctx, &list, client.MatchingFields{index: string(which)}, client.UnsafeDisableDeepCopy)
	claims, addresses := make([]*drover.IPClaim, len(list.Items)), map[*drover.IPClaim]netip.Addr{}
	for i := range claims {
		claims[i] = &list.Items[i]
		addresses[claims[i]] = AddressOf(claims[i])
	}
	slices.SortFunc(claims, func(a, b *drover.IPClaim) int { return addresses[a].Compare(addresses[b]) })
	return claims, err
}

// Recount handles events of claims: it queues, shortly, the objects that concerned gives.
func Recount(concerned func(context.Context, *drover.IPClaim) []reconcile.Request) handler.EventHandler {
	return refs.OnChange(func(ctx context.Context, claim client.Object, q refs.Queue) {
		for _, request := range concerned(ctx, claim.(*drover.IPClaim)) {
			q.AddAfter(request, refs.RecountDelay)
		}
	})
}
