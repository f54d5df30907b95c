"""The budget, its loading and JSON Schema, and the limits of models."""
