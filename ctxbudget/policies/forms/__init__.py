"""The forms in which cut text is shown. Each quotes whole lines or rows, in order, and marks what is missing."""
