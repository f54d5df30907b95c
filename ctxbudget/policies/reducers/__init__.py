"""How each kind of piece is made smaller.

To shrink a kind in another way, change its `Reducer`. A new kind is also a `PieceKind`, which `counters/pieces.py`
finds and `candidates.py` sorts into a rung's queue.
"""

from ctxbudget.core.message import PieceKind
from ctxbudget.policies.reducers.base import Reducer
from ctxbudget.policies.reducers.digested import ArgumentsReducer, ReplyReducer, ResultReducer
from ctxbudget.policies.reducers.removed import AttachmentReducer, SpanReducer

REDUCERS: dict[PieceKind, Reducer] = {
    "result": ResultReducer(),
    "words": ResultReducer(),  # Only tool output that came as a user message. A person's words are shortened.
    "arguments": ArgumentsReducer(),
    "reply": ReplyReducer(),
    "attachment": AttachmentReducer(),
    "chunk": SpanReducer(),
    "pinned": SpanReducer(),  # Only a repeat, or memory that has been superseded.
    "memory": SpanReducer(),
    "brought back": SpanReducer(),
}
