"""What seams share for the calls that they cannot read: websockets, and uploads that may be batches."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.formats.batches import UploadGuard

_CHUNK = 1 << 20


def admit(enforcer: Enforcer, destination: Destination) -> None:
    """Under caps, refuse or record a call that the SDK then makes by itself."""
    if enforcer.has_a_say_in(destination):
        driver = enforcer.begin(destination)
        driver.send = lambda _: None
        driver.run(driver.exchange.send({}))


def files_in(value: Any) -> list[bytes | BinaryIO]:
    """The contents among the files of a multipart request, in any of the shapes that httpx takes."""
    if isinstance(value, Mapping | list | tuple):
        return [file for each in (value.values() if isinstance(value, Mapping) else value) for file in files_in(each)]
    return [value] if isinstance(value, bytes) or (hasattr(value, "seekable") and value.seekable()) else []


def size_of(file: bytes | BinaryIO) -> int:
    """Its bytes. An open file is left where it was."""
    if isinstance(file, bytes):
        return len(file)
    position, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(position)
    return size


def refuse_marked_batch(file: bytes | BinaryIO) -> None:
    """As `UploadGuard`. An open file is left where it was."""
    stream, guard = io.BytesIO(file) if isinstance(file, bytes) else file, UploadGuard()
    position = stream.tell()
    try:
        stream.seek(0)
        while not guard.is_harmless and (chunk := stream.read(_CHUNK)):
            guard.feed(chunk if isinstance(chunk, bytes) else chunk.encode(errors="replace"))
    finally:
        stream.seek(position)
