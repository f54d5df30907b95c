"""Citable sources in Anthropic's format."""

from typing import Any

from ctxbudget.core import notes
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import number, obj, seq, without
from ctxbudget.formats.sources import UNTITLED, SourceKind, Sources

_KINDS: tuple[SourceKind, ...] = ("document", "search_result")


class AnthropicSources(Sources):
    """A source's fields are the block's own."""

    def find(self, block: JSON) -> tuple[SourceKind, Path] | None:
        return next(((kind, ()) for kind in _KINDS if block.get("type") == kind), None)

    def inside(self, block: JSON) -> Any:
        return block.get("content")

    def text_path(self, block: JSON) -> Path:
        if block["type"] == "search_result":
            return ("content",)
        return "source", "data" if obj(block.get("source")).get("type") == "text" else "content"

    def stub(self, block: JSON, *, keeps_title: bool) -> JSON:
        title = (keeps_title and block.get("title")) or UNTITLED
        if block["type"] == "document":
            return self.document(title, notes.SOURCE)
        source, content = (keeps_title and block.get("source")) or UNTITLED, [{"type": "text", "text": notes.SOURCE}]
        return {
            "type": block["type"],
            "title": title,
            "citations": {"enabled": True},
            "source": source,
            "content": content,
        }

    def document(self, title: str, text: str) -> JSON:
        source = {"type": "text", "media_type": "text/plain", "data": text}
        return {"type": "document", "title": title, "citations": {"enabled": True}, "source": source}

    def citations_in(self, block: JSON) -> list[Any]:
        return seq(block.get("citations")) if block.get("type") == "text" else []

    def cited_by(self, citation: JSON) -> tuple[SourceKind, int] | None:
        return next(((kind, number(citation[f"{kind}_index"])) for kind in _KINDS if f"{kind}_index" in citation), None)

    def citing_only(self, block: JSON, citations: list[Any]) -> JSON:
        return {**block, "citations": citations} if citations else without(block, "citations")
