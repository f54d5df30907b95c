"""The three levels of counting: local, by the provider, and reconciled with usage."""
