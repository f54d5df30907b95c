"""What replies and errors teach about later calls.

A fact that may not refuse a call still cuts it. If cutting is not enough the call is sent, and so tests the fact. The
count endpoint, where there is one, is asked before a call is refused on anything that was learned.

A call's real size
    Holds for its own conversation, until the next usage. It may refuse a call if it was within its call's bound.
A model's drift from the local count
    Holds for all, once three conversations and most of the last 16 agree, and until it is outvoted. It may refuse a
    call for 10 minutes after the last usage. For an unknown model it holds only for prompts in the same script and
    with the same `tenant` tag. Short prompts speak only for those up to ten times as long.
A limit that the server stated in an overflow error
    Holds for that model on that server, for a day or until the server takes more. It may refuse a call for 10 minutes.
A limit guessed from an overflow that stated none
    Holds for its own conversation, for an hour. It refuses nothing.
The size of a conversation that the server holds
    Holds until the next usage or count. It may refuse a call for 10 minutes.

Usage teaches nothing when server tools or compaction have changed it, or when it is over three times the bound. Usage
that is far below the count, or stops growing, shows that the server truncates. That is not concluded of a known model
on its maker's server or a cloud, which reject a long prompt, nor of a prompt with media or resent reasoning, for which
some platforms bill next to nothing.
"""
