"""A provider with a prefix cache, which knows nothing of how the report reckons.

It counts as ctxbudget does, which real providers do to within a percent or two. What it tests is the cache.
"""

import json

from ctxbudget import count, tags

MINIMUM, LOOK_BACK = 1024, 20


class CachingProvider:
    """OpenAI reads any prefix that it has seen. Claude reads up to the system prompt or to where a call ended."""

    def __init__(self, *, caches=True, scale=1):
        self.caches, self.scale, self.prefixes = caches, scale, set()

    def usage(self, body, api):
        is_claude, messages = api == "anthropic.messages", body["messages"]
        keys = [json.dumps([body.get("tools"), body.get("system"), messages[:end]]) for end in range(len(messages) + 1)]
        ends = [0, *range(max(len(keys) - LOOK_BACK, 0), len(keys))] if is_claude else range(len(keys))
        known = max((end for end in ends if keys[end] in self.prefixes), default=None)
        size = int(count(body, api).tokens * self.scale)
        read = 0 if known is None else int(count({**body, "messages": messages[:known]}, api).tokens * self.scale)
        read = read if read >= MINIMUM else 0
        stores = self.caches and size >= MINIMUM
        self.prefixes.update(([keys[0], keys[-1]] if is_claude else keys) if stores else ())
        if is_claude:
            rest = "cache_creation_input_tokens" if stores else "input_tokens"
            return {"input_tokens": 0, "output_tokens": 40, "cache_read_input_tokens": read, rest: size - read}
        return {
            "prompt_tokens": size,
            "completion_tokens": 40,
            "prompt_tokens_details": {"cached_tokens": read - read % 128},
        }


def play(enforcer, requests, *, caches=True, scale=1, **labels):
    """Send each request, and give the bill."""
    provider, bill = CachingProvider(caches=caches, scale=scale), 0
    for request in requests:
        with tags(**labels):
            made = enforcer.preflight(request)
        record = enforcer.reconcile(made, provider.usage(made.request, made.api))
        bill += record.cost + sum(summary.cost for summary in record.summaries)
    return float(bill)
