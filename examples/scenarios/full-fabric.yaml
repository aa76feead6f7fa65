# The first fabric has room for five nodes. As on Nebius, the others are accepted, and fail later.
capacity: {fabric-2: 5}
shortage_delay: 1m
