# 64 H100s on one fast fabric, or nothing at all.
# On Nebius this needs more than a new account's quota of 32 H100s: see h100-pair.yaml.
type: fleet
name: h100-cluster
nodes: 8
placement: cluster
resources:
  gpu: H100:8
