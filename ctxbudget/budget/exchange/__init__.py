"""One call from its request to its record, and what drives it."""
