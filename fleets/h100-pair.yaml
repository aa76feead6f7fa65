# Two nodes on one InfiniBand fabric. This fits a new Nebius account's default quotas.
type: fleet
name: h100-pair
nodes: 2
placement: cluster
interconnect: rdma
backends: [nebius]
resources:
  gpu: H100:8
