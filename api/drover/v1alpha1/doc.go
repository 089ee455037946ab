// Package v1alpha1 holds the kinds of drover.dev/v1alpha1, which Drover adds to VirtRigaud's. Of Drover it
// imports only that API.
//
// +kubebuilder:object:generate=true
// +groupName=drover.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of every kind here.
var GroupVersion = schema.GroupVersion{Group: "drover.dev", Version: "v1alpha1"}

// AddToScheme registers every kind here.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &IPPool{}, &IPPoolList{}, &IPClaim{}, &IPClaimList{}, &DiskClaim{}, &DiskClaimList{}, &MigrationPlan{}, &MigrationPlanList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
