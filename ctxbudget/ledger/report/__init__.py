"""Turn call logs into answers: as data, in the terminal and as a page."""
