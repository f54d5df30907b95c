"""What to cut. Nothing here does I/O or knows the field names of a provider."""
