// Package driverv1 is the contract between Drover and a hypervisor's driver: a Machine goes in, a State comes out.
// Built-in drivers use these types directly; any other serves the gRPC services here.
package driverv1
