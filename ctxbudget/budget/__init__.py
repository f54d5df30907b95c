"""The check itself: plans, and the enforcer that makes them and learns from replies."""
