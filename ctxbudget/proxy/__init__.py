"""A budget for any program: an HTTP proxy that drives the same `Exchange` as a wrapped client."""
