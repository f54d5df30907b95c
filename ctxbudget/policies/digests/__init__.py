"""Choose the verbatim excerpts of cut text that are most likely to be needed again."""
