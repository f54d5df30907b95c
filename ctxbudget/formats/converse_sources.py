"""Citable sources in Converse."""

from typing import Any

from ctxbudget.core import notes
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import dump, fingerprint, number, obj, seq, string, without
from ctxbudget.formats.sources import UNTITLED, SourceKind, Sources

_KEYS: dict[SourceKind, str] = {"document": "document", "search_result": "searchResult"}
_NAME_BYTES = 4


class ConverseSources(Sources):
    """A source's fields are under a key that names its kind."""

    def find(self, block: JSON) -> tuple[SourceKind, Path] | None:
        return next(((kind, (key,)) for kind, key in _KEYS.items() if obj(block.get(key))), None)

    def inside(self, block: JSON) -> Any:
        return obj(block.get("toolResult")).get("content") or (block.get("toolUseId") and block.get("content"))

    def text_path(self, block: JSON) -> Path:
        if "searchResult" in block:
            return "searchResult", "content"
        return "document", "source", "text" if obj(block["document"].get("source")).get("text") else "content"

    def stub(self, block: JSON, *, keeps_title: bool) -> JSON:
        citable = {"citations": {"enabled": True}}
        if result := obj(block.get("searchResult")):
            labels = {key: (keeps_title and result.get(key)) or UNTITLED for key in ("source", "title")}
            return {"searchResult": labels | citable | {"content": [{"text": notes.SOURCE}]}}
        name = block["document"].get("name")
        if not keeps_title:  # No two names may be alike.
            name = f"{UNTITLED} {fingerprint(dump(name))[:_NAME_BYTES].hex()}"
        return self.document(name, notes.SOURCE)

    def document(self, title: str, text: str) -> JSON:
        return {"document": {"format": "txt", "name": title, "source": {"text": text}, "citations": {"enabled": True}}}

    def citations_in(self, block: JSON) -> list[Any]:
        return seq(obj(block.get("citationsContent")).get("citations"))

    def cited_by(self, citation: JSON) -> tuple[SourceKind, int] | None:
        for place in map(obj, obj(citation.get("location")).values()):
            for kind, key in _KEYS.items():
                if f"{key}Index" in place:
                    return kind, number(place[f"{key}Index"])
        return None

    def citing_only(self, block: JSON, citations: list[Any]) -> JSON:
        if citations:
            return {**block, "citationsContent": {**block["citationsContent"], "citations": citations}}
        text = "".join(string(obj(each).get("text")) for each in seq(block["citationsContent"].get("content")))
        return {**without(block, "citationsContent"), "text": text if text.strip() else notes.MODEL_TURN}
