"""Find or write the summary of dropped history."""
