"""One search over passages, by their words. It serves a question, the `recall` tool, and a text that is too large."""
