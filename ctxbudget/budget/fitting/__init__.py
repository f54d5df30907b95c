"""Cut, recount and cut again until a request fits its limits."""
