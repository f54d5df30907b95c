"""Find or write the summary of dropped history.

A summary is found again by all the messages that it covers, so it reaches no other conversation, and it survives a
change of system prompt, `max_tokens` or key order. It is reused byte for byte, and the next transcript begins with it.
An app that sends only its last messages needs a `conversation` or `session` tag, or each call would pay for a new one.

A transcript fits the room and the summarizer's window. A longer span is folded in over several calls, each of which is
kept if a later one fails. An answer that was cut off is asked for again at half the length. A hard limit gives up the
summary before the user's own words.
"""
