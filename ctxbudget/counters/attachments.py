"""Measure attachments from their bytes. What cannot be read gives None, and is then counted as if it were remote."""

import base64
import binascii
import contextlib
import io
from typing import Any, NamedTuple

_SAMPLED_PAGES = 12
_MAX_STREAM_BYTES = 4 << 20
_MAX_DRAWING_BYTES = 1 << 20
_TO_STANDARD = str.maketrans("-_", "+/")


class Pdf(NamedTuple):
    """A PDF's page count and first page size in points, and the text of `sampled` pages spread through it."""

    pages: int
    width: float
    height: float
    text: str
    sampled: int


def decoded(data: str | bytes) -> bytes:
    """The bytes behind a data URL or base64 of either alphabet. Empty if it is neither."""
    if isinstance(data, bytes):
        return data
    payload = data.partition(",")[2] if data.startswith("data:") else data
    try:
        return base64.b64decode(payload.translate(_TO_STANDARD) + "==")
    except (binascii.Error, ValueError):
        return b""


def image_size(data: bytes) -> tuple[int, int] | None:
    """Width and height from the header. No pixel is decoded, so Pillow's size guard is not needed."""
    from PIL import BmpImagePlugin, GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    for reader in (
        PngImagePlugin.PngImageFile,
        JpegImagePlugin.JpegImageFile,
        WebPImagePlugin.WebPImageFile,
        GifImagePlugin.GifImageFile,
        BmpImagePlugin.BmpImageFile,
    ):
        with contextlib.suppress(Exception):  # Readers raise many types on other formats and on damage.
            return reader(io.BytesIO(data)).size
    return None


def duration(data: bytes) -> float | None:
    """Seconds of audio, or of video in an MP4 or QuickTime file."""
    from tinytag import TinyTag

    with contextlib.suppress(Exception):
        tag = TinyTag.get(file_obj=io.BytesIO(data), tags=False)
        if data.startswith(b"RIFF") and tag.duration and tag.bitrate:
            # A WAV file that was written as a stream claims the largest possible length.
            return min(tag.duration, len(data) * 8 / (tag.bitrate * 1000))
        return tag.duration
    return None


def pdf(data: bytes) -> Pdf | None:
    """Read a PDF within fixed limits on work. Extracting text is slow, so a long one is sampled."""
    import pypdf

    with contextlib.suppress(Exception), pypdf.apply_configuration(zlib_maximum_output_length=_MAX_STREAM_BYTES):
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        box, count = pages[0].mediabox, len(pages)
        wanted = min(count, _SAMPLED_PAGES)
        texts, allowance = [], _MAX_DRAWING_BYTES
        for step in range(wanted):
            with contextlib.suppress(Exception):
                page = pages[(2 * step + 1) * count // (2 * wanted)]
                if (size := _drawing_bytes(page)) <= allowance:
                    allowance -= size
                    texts.append(page.extract_text())
        return Pdf(count, abs(box.width) or 612, abs(box.height) or 792, "\n".join(texts), len(texts))
    return None


def _drawing_bytes(page: Any) -> int:
    """The size of the instructions that text extraction would have to parse."""
    contents = page.get_contents()
    objects = page["/Resources"]["/XObject"].values() if "/XObject" in page.get("/Resources", ()) else ()
    forms = [form for entry in objects if (form := entry.get_object()).get("/Subtype") == "/Form"]
    return sum(len(stream.get_data()) for stream in (contents, *forms) if stream is not None)
