"""Making, changing and removing fleets without ever losing track of a resource."""
