# Four spot nodes if one fabric has room for them, and no fewer than two.
type: fleet
name: spot-range
nodes: {min: 2, target: 4, max: 8}
placement: cluster
spot_policy: spot
resources:
  gpu: H100,H200:8
