"""Where summaries and what was learned are kept, and under which keys."""
