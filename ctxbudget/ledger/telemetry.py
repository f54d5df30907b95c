"""Spans and metrics under OpenTelemetry's semantic-conventions-genai 0.1.0, with sections and cuts beside them."""

import contextlib
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from ctxbudget.config.catalog import host_id
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.formats import APIS, format_named
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.labels import Labels
from ctxbudget.ledger.record import CallRecord, SummaryCall

_PROVIDERS = {"aws": "aws.bedrock", "google": "gcp.gemini", "mistral": "mistral_ai", "x-ai": "x_ai"}
"""The conventions' names for hosts, where they are not the catalog's."""
_INFERENCE = "gen_ai.client.inference"
_PORTS = {"http": 80, "https": 443}
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]


class OpenTelemetry:
    """An `on_call` that reports each call. It uses the global providers unless it is given others.

    The span is made when the call ends, with the call's own start and end, under the span that is current then.

    Args:
        tags: Those that become attributes of the metrics, within the bounds in `labels.py`. A span has them all.
    """

    def __init__(self, tracer_provider: Any = None, meter_provider: Any = None, *, tags: Iterable[str] = ()) -> None:
        try:
            from opentelemetry import metrics, trace
        except ImportError:
            raise InvalidBudget("OpenTelemetry needs the `otel` extra of ctxbudget.") from None
        self._trace, self._labels = trace, Labels(tags)
        self._tracer = trace.get_tracer("ctxbudget", tracer_provider=tracer_provider)
        meter = metrics.get_meter("ctxbudget", meter_provider=meter_provider)

        def histogram(name: str, unit: str, description: str) -> Any:
            buckets = _SECOND_BUCKETS if unit == "s" else _TOKEN_BUCKETS
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)

        self._totals = {
            kind: meter.create_counter(f"{_INFERENCE}.usage.{kind}_tokens", "{token}", f"Tokens used: {kind}")
            for kind in ("input", "output", "cache_read.input", "cache_write.input", "reasoning.output")
        }
        self._sizes = {
            kind: histogram(f"{_INFERENCE}.operation.{kind}_tokens", "{token}", f"Tokens of {kind} per call")
            for kind in ("input", "output")
        }
        self._duration = histogram(f"{_INFERENCE}.duration", "s", "Duration of the call")
        self._sections = histogram("ctxbudget.section.tokens", "{token}", "Tokens per section of the prompt")
        self._calls = meter.create_counter("ctxbudget.calls", "{call}", "Calls by how they ended")
        self._cuts = meter.create_counter("ctxbudget.cut.tokens", "{token}", "Tokens taken out, when the cut is made")
        self._cost = meter.create_counter("ctxbudget.cost", "USD", "Cost of calls and summaries with a known price")

    def __call__(self, record: CallRecord) -> None:
        """Report one call."""
        provider = _provider(record)
        common: dict[str, Any] = {
            "gen_ai.operation.name": _operation(record),
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": record.model,
        }
        if record.served_model:
            common["gen_ai.response.model"] = record.served_model
        common |= _address(record.server.url)
        error = _error_type(record)
        self._span(record, common, error)
        values = zip(self._labels.tags, self._labels.of(record)[1:], strict=True)
        common |= {f"ctxbudget.tag.{tag}": value for tag, value in values if value}
        self._duration.record(record.seconds, {**common, "error.type": error} if error else common)
        self._calls.add(1, {**common, "ctxbudget.status": record.status})
        if record.usage and record.status == "ok":
            self._tokens(record.usage, common)
        if record.cost is not None:
            self._cost.add(float(record.cost), common)
        for summary in record.summaries:
            self._summary(summary, common)
        for name, stage, tokens in _section_tokens(record):
            self._sections.record(tokens, {**common, "ctxbudget.section": name, "ctxbudget.stage": stage})
        for cut in record.plan.cuts if record.plan else ():
            if cut.new:
                labels = {
                    "ctxbudget.section": cut.section,
                    "ctxbudget.action": cut.action,
                    "ctxbudget.mode": record.budget.mode,
                }
                self._cuts.add(cut.tokens, {**common, **labels})

    def _tokens(self, usage: Usage, labels: dict[str, str]) -> None:
        """Few providers say how much of a prompt was text, so what is not known to be media has no known modality."""
        self._sizes["input"].record(usage.prompt, labels)
        self._sizes["output"].record(usage.output, labels)
        kinds = {
            "input": (usage.prompt, {"audio": usage.audio_input, "image": usage.image_input}),
            "output": (usage.output, {"audio": usage.audio_output, "image": usage.image_output}),
            "cache_read.input": (usage.cache_read, {}),
            "cache_write.input": (usage.cache_write, {}),
            "reasoning.output": (usage.reasoning, {}),
        }
        for kind, (total, media) in kinds.items():
            for modality, tokens in (media | {"unknown": total - sum(media.values())}).items():
                if tokens > 0:
                    self._totals[kind].add(tokens, {**labels, "gen_ai.token.modality": modality})

    def _summary(self, summary: SummaryCall, common: dict[str, str]) -> None:
        labels = {name: value for name, value in common.items() if not name.endswith(".model")}
        labels |= {"gen_ai.request.model": summary.model or "", "ctxbudget.purpose": "summary"}
        if summary.usage:
            self._tokens(summary.usage, labels)
        if summary.cost is not None:
            self._cost.add(float(summary.cost), labels)

    def _span(self, record: CallRecord, common: dict[str, str], error: str | None) -> None:
        usage = record.usage
        attributes: dict[str, Any] = {
            **common,
            "error.type": error,
            "gen_ai.response.id": record.response_id,
            "gen_ai.conversation.id": record.tags.get("conversation"),
            "gen_ai.usage.input_tokens": usage and usage.prompt,
            "gen_ai.usage.output_tokens": usage and usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage and usage.cache_read,
            "gen_ai.usage.cache_write.input_tokens": usage and usage.cache_write,
            "gen_ai.usage.reasoning.output_tokens": usage and usage.reasoning,
            "ctxbudget.status": record.status,
            "ctxbudget.mode": record.budget.mode,
            "ctxbudget.room": record.room,
            "ctxbudget.count.level": record.plan and record.plan.after.level,
            "ctxbudget.cost": None if record.cost is None else float(record.cost),
            **{f"ctxbudget.section.{name}.{stage}": tokens for name, stage, tokens in _section_tokens(record)},
            **{f"ctxbudget.tag.{name}": value for name, value in record.tags.items()},
        }
        start = int(record.time.timestamp() * 1e9)
        span = self._tracer.start_span(
            f"{common['gen_ai.operation.name']} {record.model}",
            kind=self._trace.SpanKind.CLIENT,
            attributes={name: value for name, value in attributes.items() if value is not None},
            start_time=start,
        )
        for cut in record.plan.cuts if record.plan else ():
            names = ("section", "action", "reason", "tokens", "count", "new", "cache_lost")
            span.add_event("ctxbudget.cut", {f"ctxbudget.{name}": getattr(cut, name) for name in names}, start)
        if error:
            span.set_status(self._trace.StatusCode.ERROR)
        span.end(start + int(record.seconds * 1e9))


def _operation(record: CallRecord) -> str:
    if "metered: embeddings" in record.events:
        return "embeddings"
    return "generate_content" if not record.api or record.api.startswith("gemini.") else "chat"


def _error_type(record: CallRecord) -> str | None:
    """The name of the exception or, where there is none, a code. The conventions want few values, with no prose."""
    if record.status == "refused":
        return type(record.stop or record.refusal).__name__
    name, _, status = (record.error or "").rpartition(" ")
    if status.isdecimal():
        return status if name == "HTTPStatusError" else name
    return "stream_error" if name else record.error


def _address(url: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(url)).hostname:
            return {"server.address": parts.hostname, "server.port": parts.port or _PORTS.get(parts.scheme, 0)}
    return {}


def _provider(record: CallRecord) -> str:
    """Who was called or, where that is not known, whose format it was."""
    if record.server.platform == "vertex":
        return "gcp.vertex_ai"
    if (host := host_id(record.server)) == "azure":
        return "azure.ai.openai" if record.api.startswith("openai.") else "azure.ai.inference"
    return _PROVIDERS.get(host, host) or (format_named(record.api).provider if record.api in APIS else "")


def _section_tokens(record: CallRecord) -> list[tuple[str, str, int]]:
    stages = ("requested", "sent", "actual")
    found = ((name, stage, getattr(use, stage)) for name, use in record.sections.items() for stage in stages)
    return [(name, stage, tokens) for name, stage, tokens in found if tokens is not None]
