# The cheapest two machines there are: a way to try real credentials for a few cents.
type: fleet
name: cpu-pair
nodes: 2
max_price: 0.25
resources:
  gpu: 0
  disk: 50GB
