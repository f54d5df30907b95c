"""Reading logs and saved conversations: totals, the page, suggestions and the simulation."""
