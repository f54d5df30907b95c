"""What replies and errors teach about later calls."""
