package v1beta1

// IPAllocationConfig says how guests get addresses.
type IPAllocationConfig struct {
	// The method.
	// +kubebuilder:default="DHCP"
	// +optional
	Type IPAllocationType `json:"type,omitempty"`
	// The address, for Static.
	// +optional
	StaticConfig *StaticIPConfig `json:"staticConfig,omitempty"`
	// The pool, for Pool.
	// +optional
	PoolConfig *IPPoolConfig `json:"poolConfig,omitempty"`
	// Client settings, for DHCP.
	// +optional
	DHCPConfig *DHCPConfig `json:"dhcpConfig,omitempty"`
	// Name resolution in the guest.
	// +optional
	DNSConfig *DNSConfig `json:"dnsConfig,omitempty"`
}

// StaticIPConfig is a fixed address.
type StaticIPConfig struct {
	// Address and prefix length.
	// +kubebuilder:validation:Pattern=`^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)/([0-9]|[1-2][0-9]|3[0-2])$`
	Address string `json:"address"`
	// Default route.
	// +kubebuilder:validation:Pattern=`^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$`
	// +optional
	Gateway string `json:"gateway,omitempty"`
	// Further routes.
	// +kubebuilder:validation:MaxItems=20
	// +optional
	Routes []StaticRoute `json:"routes,omitempty"`
}

// StaticRoute is one route in a guest.
type StaticRoute struct {
	// Network that it leads to.
	// +kubebuilder:validation:Pattern=`^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)/([0-9]|[1-2][0-9]|3[0-2])$`
	Destination string `json:"destination"`
	// Next hop.
	// +kubebuilder:validation:Pattern=`^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$`
	Gateway string `json:"gateway"`
	// Cost; the lowest wins.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Metric *int32 `json:"metric,omitempty"`
}

// IPPoolConfig draws addresses from a pool.
type IPPoolConfig struct {
	// The IPPool.
	PoolRef LocalObjectReference `json:"poolRef"`
	// Address to take if it is free.
	// +kubebuilder:validation:Pattern=`^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$`
	// +optional
	PreferredIP string `json:"preferredIP,omitempty"`
}

// DHCPConfig sets up a guest's DHCP client.
type DHCPConfig struct {
	// What the identifier sent to the server is made from: mac, the default, or duid.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	ClientID string `json:"clientID,omitempty"`
	// Name sent to the server.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Hostname string `json:"hostname,omitempty"`
	// Further options for Drover's DHCP server to send, by name or number.
	// +kubebuilder:validation:MaxProperties=20
	// +optional
	Options map[string]string `json:"options,omitempty"`
}

// DNSConfig sets up a guest's resolver.
type DNSConfig struct {
	// Name servers, in order.
	// +kubebuilder:validation:MaxItems=10
	// +optional
	Servers []string `json:"servers,omitempty"`
	// Suffixes tried on short names.
	// +kubebuilder:validation:MaxItems=10
	// +optional
	SearchDomains []string `json:"searchDomains,omitempty"`
	// Resolver options.
	// +kubebuilder:validation:MaxProperties=10
	// +optional
	Options map[string]string `json:"options,omitempty"`
}

// IPAllocationType says how guests get addresses.
// +kubebuilder:validation:Enum=DHCP;Static;Pool;None
type IPAllocationType string

// The values of IPAllocationType.
const (
	IPAllocationDHCP   IPAllocationType = "DHCP"
	IPAllocationStatic IPAllocationType = "Static"
	IPAllocationPool   IPAllocationType = "Pool"
	IPAllocationNone   IPAllocationType = "None"
)
