"""A summarizer that calls a model through the caller's own client."""

import functools
from typing import Any

from ctxbudget.budget.summaries.model_summarizer import ModelSummarizer
from ctxbudget.clients import seam_for
from ctxbudget.clients.seam import unwrapped
from ctxbudget.formats import format_named


def summarize_with(client: Any, model: str, *, window: int | None = None) -> ModelSummarizer:
    """A `summarizer=` that calls `model`. Each summary is a paid call, and is logged with its cost.

    Args:
        client: An OpenAI, Anthropic or Gemini client, wrapped or not. Pass an async one to an async program.
        model: The model that writes the summaries.
        window: Its window, if it is not in the built-in table and is smaller than the budget's room.
    """
    seam, raw = seam_for(client), unwrapped(client)
    usual, once = (
        ModelSummarizer(format_named(seam.SUMMARY_API), model, send, window, seam.server_of(raw))
        for send in (functools.partial(seam.create, raw, model, once=each) for each in (False, True))
    )
    usual.under_caps = once
    return usual
