// Package v1beta1 holds the kinds of infra.virtrigaud.io/v1beta1, the API that Drover shares with VirtRigaud.
// It imports nothing else of Drover's.
//
// +kubebuilder:object:generate=true
// +groupName=infra.virtrigaud.io
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of every kind here.
var GroupVersion = schema.GroupVersion{Group: "infra.virtrigaud.io", Version: "v1beta1"}

// AddToScheme registers every kind here.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&Provider{}, &ProviderList{},
		&VirtualMachine{}, &VirtualMachineList{},
		&VMClass{}, &VMClassList{},
		&VMClone{}, &VMCloneList{},
		&VMImage{}, &VMImageList{},
		&VMMigration{}, &VMMigrationList{},
		&VMNetworkAttachment{}, &VMNetworkAttachmentList{},
		&VMPlacementPolicy{}, &VMPlacementPolicyList{},
		&VMSet{}, &VMSetList{},
		&VMSnapshot{}, &VMSnapshotList{},
	)
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
