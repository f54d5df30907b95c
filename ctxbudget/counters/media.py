"""Tokens for images, PDFs, audio and video, by each model's rule. Nothing is downloaded."""

import math
from typing import Any, NamedTuple

from ctxbudget.core.parts import Media
from ctxbudget.core.size import (
    AUDIO,
    FILE_BYTES,
    GUESSED,
    IMAGES,
    LARGE_IMAGES,
    LARGE_SIDE,
    MEDIA,
    MEDIA_BYTES,
    UNBOUNDED,
    Size,
)
from ctxbudget.counters import attachments
from ctxbudget.counters.profile import Profile

Range = tuple[float, float]
"""An estimate, and the most that it is taken to be."""

# Allowances for what cannot be measured: a typical size, and a large one.
_UNSEEN_IMAGE = ((1024, 768), (4000, 3000))
_UNSEEN_PAGES = (2, 10)
_UNSEEN_SECONDS = {"audio": (30, 600), "video": (20, 120)}
_BYTES_PER_SECOND = {"audio": (16_000, 2_000), "video": (100_000, 8_000)}
_PAGE_TEXT = (400, 1000)
_LETTER = (612, 792)
_PIXELS_PER_POINT = 2
_BASE64 = 4 / 3
_MOST_FPS = 24
_TRANSCRIPT_RATE = 5
"""Tokens per second of quick speech."""
_TEXT_TYPES = ("text/", "json", "/xml", "yaml", "javascript", "csv")


class Measured(NamedTuple):
    """What an attachment costs.

    Attributes:
        images: How many images or pages it counts as.
        longest_side: That of an image, in pixels.
        is_guess: Its size could not be read, so these figures are an allowance.
        is_bounded: Whatever its size, it cannot cost more than `most`.
    """

    tokens: float
    most: float
    images: int = 0
    is_guess: bool = False
    is_bounded: bool = True
    longest_side: int = 0

    def description(self, media: Media) -> Size:
        """It in the measures that describe attachments."""
        is_image = media.mime.startswith("image")
        encoded = math.ceil(len(media.data) * _BASE64) if isinstance(media.data, bytes) else len(media.data or "")
        return Size.of_media({
            MEDIA: self.images,
            MEDIA_BYTES: encoded,
            IMAGES: is_image,
            LARGE_IMAGES: self.longest_side > LARGE_SIDE,
            FILE_BYTES: encoded / _BASE64 * (not is_image),
            AUDIO: self.most * media.mime.startswith(("audio", "video")),
            GUESSED: self.most * self.is_guess,
            UNBOUNDED: self.tokens * (not self.is_bounded),
        })  # fmt: skip


def measure(media: Media, profile: Profile, default_detail: str | None) -> Measured:
    """What an attachment costs."""
    data = attachments.decoded(media.data) if media.data else b""
    kind, detail = media.mime.split("/")[0], media.detail or default_detail
    if kind in ("audio", "video"):
        return _timed(media, data, profile, detail)
    if kind == "image":
        if size := data and attachments.image_size(data):
            tokens = image_tokens(profile.image, *size, detail)
            return Measured(tokens, tokens * 1.03 + 4, images=1, longest_side=max(size))
        typical, large = (image_tokens(profile.image, *size, detail) for size in _UNSEEN_IMAGE)
        most = max(large, image_tokens(profile.image, 2048, 768, detail)) * 1.03
        return Measured(typical, most, images=1, is_guess=True)
    if b"%PDF" in data[:1024]:
        return _pdf(media, attachments.pdf(data), profile, detail)
    if data and any(sign in media.mime for sign in _TEXT_TYPES):
        tokens, slack = profile.text(data.decode(errors="replace"))
        return Measured(tokens + 4, (tokens + slack) * 1.1 + 60)
    if data and "pdf" not in media.mime:
        # An office file is a compressed archive, of which the provider reads only the text.
        return Measured(min(len(data) / 50, 20_000) + 20, min(len(data) / 3, 60_000) + 100, is_guess=True)
    return _pdf(media, None, profile, detail)


def image_tokens(rule: dict[str, Any], width: float, height: float, detail: str | None) -> float:
    """What one image of this size costs."""
    width, height = max(width, 1), max(height, 1)
    return _IMAGE_RULES[rule["rule"]](rule, width, height, detail or "auto")


def _patches(rule: dict[str, Any], width: float, height: float, detail: str) -> float:
    """Square patches, after shrinking to the longest edge and the most patches allowed."""
    side, most = rule["side"], rule.get(detail) or (rule.get("auto") if detail == "original" else None) or rule["high"]
    scale = min(1, (512 if detail == "low" else rule.get("edge", math.inf)) / max(width, height))
    columns, rows = width * scale / side, height * scale / side
    if math.ceil(columns) * math.ceil(rows) > most:
        scale = math.sqrt(most / (columns * rows))
        columns, rows = max(columns * scale, 1), max(rows * scale, 1)
        scale = min(math.floor(columns) / columns, math.floor(rows) / rows)
        columns, rows = columns * scale - 1e-9, rows * scale - 1e-9
    return float(min(math.ceil(columns) * math.ceil(rows), most) * rule.get("factor", 1) + rule.get("base", 0))


def _tiles(rule: dict[str, Any], width: float, height: float, detail: str) -> float:
    """512-pixel tiles, after fitting 2,048 pixels and bringing the short side down to 768."""
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * scale / 512 - 1e-9) * math.ceil(height * scale / 512 - 1e-9)
    return float(rule["base"] + (0 if detail == "low" else rule["tile"] * tiles))


def _grid(rule: dict[str, Any], width: float, height: float, detail: str) -> float:
    """The largest grid of the image's shape within the resolution's allowance."""
    most = rule.get(detail, rule["high"])
    columns, rows = (max(math.isqrt(int(most * a / b)), 1) for a, b in ((width, height), (height, width)))
    return float(min(columns * rows, most))


def _crops(rule: dict[str, Any], width: float, height: float, detail: str) -> float:
    """The whole image and, where the model crops a large one, each crop."""
    most = rule.get("most", 8 if detail == "high" else 1)
    if detail == "low" or max(width, height) <= 384:
        return float(rule["tile"] / (4 if detail == "low" else 1))
    crop = min(max(min(width, height) // 1.5, 256), 768)
    return float(rule["tile"] * min(math.ceil(width / crop) * math.ceil(height / crop) + 1, most))


_IMAGE_RULES = {"patches": _patches, "tiles": _tiles, "grid": _grid, "crops": _crops}


def _pdf(media: Media, pdf: attachments.Pdf | None, profile: Profile, detail: str | None) -> Measured:
    rule = profile.pdf
    last = min(filter(None, (pdf and pdf.pages, media.end)), default=0)
    pages = (max(int(last - media.start), 1),) * 2 if last else _UNSEEN_PAGES
    width, height = (pdf.width, pdf.height) if pdf else _LETTER
    page = rule.get("page") or image_tokens(profile.image, width, height, detail or rule["detail"])
    if detail == "high" and rule.get("image_on_request"):
        page += image_tokens(profile.image, width * _PIXELS_PER_POINT, height * _PIXELS_PER_POINT, detail)
    text: Range = _PAGE_TEXT
    if pdf and pdf.sampled:
        tokens, slack = profile.text(pdf.text)
        spread = 1.1 if pdf.sampled == pdf.pages else 1.3
        text = tokens / pdf.sampled, (tokens + slack) * spread / pdf.sampled
    share = 1 if media.has_text_layer else rule.get("text", 1)
    most = page * 1.03 + rule.get("page_slack", 0) + text[1] * (share + rule.get("text_slack", 0))
    return Measured(pages[0] * (page + text[0] * share), pages[1] * most, pages[0], not pdf, bool(last))


def _timed(media: Media, data: bytes, profile: Profile, detail: str | None) -> Measured:
    kind, rate = media.mime.split("/")[0], profile.audio_rate
    rate += _TRANSCRIPT_RATE * media.has_text_layer
    if kind == "video":
        rate += max(profile.video_rate, 280 if detail == "high" else 0) * min(media.fps, _MOST_FPS)
    seconds: Range = _UNSEEN_SECONDS[kind]
    if measured := data and attachments.duration(data):
        seconds = measured, measured * 1.05 + 1
    elif data:
        typical, least = _BYTES_PER_SECOND[kind]
        seconds = len(data) / typical + 1, len(data) / least + 1
    if media.end is not None:
        seconds = (min(seconds[0], media.end), min(seconds[1], media.end + 1)) if data else (media.end, media.end + 1)
    start = media.start if data or media.end is not None else 0
    tokens, most = (rate * max(each - start, 1) + 2 for each in seconds)
    return Measured(tokens, most, is_guess=not measured, is_bounded=bool(data) or media.end is not None)
