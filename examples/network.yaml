# Two VMs on a NAT network with a pool of addresses. Only port 80 is open between them.
apiVersion: drover.dev/v1alpha1
kind: IPPool
metadata:
  name: shop
spec:
  subnets:
    - cidr: 10.20.0.0/24
      ranges: [10.20.0.100-10.20.0.199]
    - cidr: fd20::/64
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VMNetworkAttachment
metadata:
  name: shop
spec:
  network:
    type: nat
  ipAllocation:
    type: Pool
    poolConfig:
      poolRef: {name: shop}
  security:
    firewall:
      enabled: true
      defaultPolicy: REJECT
      rules:
        - {name: web, action: ACCEPT, direction: in, protocol: tcp, ports: {start: 80}}
        - {name: anything-out, action: ACCEPT, direction: out}
  qos:
    egressLimit: 100000000
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: front
spec:
  classRef: {name: tiny}
  imageRef: {name: tiny}
  networks:
    - name: shop
      networkRef: {name: shop}
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: back
spec:
  classRef: {name: tiny}
  imageRef: {name: tiny}
  networks:
    - name: shop
      networkRef: {name: shop}
