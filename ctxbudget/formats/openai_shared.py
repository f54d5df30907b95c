"""What OpenAI's two formats have in common."""

from collections.abc import Iterator
from typing import Any

from ctxbudget.formats.base import Format, price_variant
from ctxbudget.formats.parts import JSON, Media, Part, Path, Tool
from ctxbudget.formats.tree import number, obj, readable, seq, string
from ctxbudget.formats.usage import Reply, Usage


class OpenAIFormat(Format):
    """Content blocks, tool definitions and usage, which Chat nests one level deeper than Responses."""

    breakpoint_key = "prompt_cache_breakpoint"

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        kind = string(block.get("type"))
        if kind in ("text", "input_text", "output_text") and isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"))
        elif kind in ("image_url", "input_image", "computer_screenshot"):
            image = obj(block.get("image_url")) or block
            url = string(image.get("url") or block.get("image_url"))
            media = Media("image/*", url if url.startswith("data:") else None, string(image.get("detail")) or None)
            yield Part("media", value=media)
        elif kind in ("file", "input_file"):
            file = obj(block.get("file")) or block
            data = string(file.get("file_data"))
            mime = data[5:200].split(";")[0] if data.startswith("data:") else "application/pdf"
            yield Part("media", name=string(file.get("filename")), value=Media(mime, data or None))
        elif kind == "input_audio":
            yield Part("media", value=Media("audio/*", string(obj(block.get(kind)).get("data")) or None))
        elif kind == "video_url":
            url = string(obj(block.get(kind)).get("url"))
            yield Part("media", value=Media("video/*", url if url.startswith("data:") else None))
        else:
            yield Part("data", string(block.get("refusal")) or readable(block))

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            kind = string(entry.get("type")) or "function"
            spec = obj(entry.get(kind)) or entry
            if kind == "namespace":
                yield from self.tools(entry.get("tools"))
            elif kind in ("function", "custom"):
                yield Tool(
                    string(spec.get("name")),
                    string(spec.get("description")),
                    spec.get("parameters"),
                    deferred=bool(spec.get("defer_loading")),
                    extra=spec.get("format"),
                )
            else:
                yield Tool(kind, builtin=kind)


def tool_choice(value: Any) -> tuple[str, str]:
    """`Envelope.choice` and `Envelope.chosen`."""
    if name := string((obj(obj(value).get("function")) or obj(value)).get("name")):
        return "tool", name
    return {"required": "any", "none": "none"}.get(string(value), "auto"), ""


def openai_reply(body: JSON, prompt_key: str, output_key: str, *, searches: int = 0, inflated: bool = False) -> Reply:
    """Both formats count cached tokens inside the prompt, and reasoning inside the output."""
    raw = obj(body.get("usage")) or body
    usage = None
    if prompt := number(raw.get(prompt_key)):
        inputs, outputs = obj(raw.get(f"{prompt_key}_details")), obj(raw.get(f"{output_key}_details"))
        read, written = number(inputs.get("cached_tokens")), number(inputs.get("cache_write_tokens"))
        usage = Usage(
            input=max(prompt - read - written, 0),
            cache_read=read,
            cache_write=written,
            cache_write_12h=number(obj(inputs.get("cache_write_tokens_details")).get("ttl_12h_tokens")),
            output=number(raw.get(output_key)),
            reasoning=number(outputs.get("reasoning_tokens")),
            audio_input=number(inputs.get("audio_tokens")),
            audio_output=number(outputs.get("audio_tokens")),
            web_searches=searches,
            variant=price_variant(body, "service_tier"),
        )
    size = None if inflated else prompt or None
    return Reply(usage, size, string(body.get("id")) or None, string(body.get("model")) or None)
