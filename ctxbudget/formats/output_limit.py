"""The name of the limit on a reply in Chat Completions, on which servers disagree.

OpenAI's reasoning models reject the old name. Mistral rejects the new one, and DeepSeek and Ollama ignore it.
"""

import re

from ctxbudget.core.cache import Cache
from ctxbudget.core.errors import status_of
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import MAKERS, Server
from ctxbudget.core.tree import as_text
from ctxbudget.formats.rejections import BAD_REQUEST, body_of

OLD_NAME, NEW_NAME = "max_tokens", "max_completion_tokens"
_OPENAIS_MODELS = re.compile(r"gpt(?!-oss)|\bo\d")
_NOT_A_KNOWN_FIELD = re.compile(
    r"unsupported|not supported|n't support|not support|unknown|unrecogni[sz]ed|unexpected|not permitted|not allowed"
    r"|extra[ _]|additional propert|deprecated",
    re.IGNORECASE,
)
_ENTRY_BYTES = 500


def output_limit_name(model: str, server: Server, learned: str = "") -> str:
    """The name that a model on a server takes. On Azure, `model` may be any name that its owner chose.

    Args:
        learned: The one that `OutputLimitNames` has for them, if any.
    """
    is_openais = server.platform == "azure" or server.url.startswith(MAKERS["openai"]) or _OPENAIS_MODELS.search(model)
    return learned or (NEW_NAME if is_openais else OLD_NAME)


def name_in(request: JSON) -> str:
    """The name under which a request has its limit, or ""."""
    return next((name for name in (NEW_NAME, OLD_NAME) if request.get(name)), "")


def with_other_name(request: JSON, error: BaseException) -> JSON | None:
    """The request with its limit under the other name, if an error says that the server does not know this one."""
    name, said = name_in(request), as_text(body_of(error))
    if not (status_of(error) in BAD_REQUEST and name and name in said and _NOT_A_KNOWN_FIELD.search(said)):
        return None
    return {(OLD_NAME if name == NEW_NAME else NEW_NAME) if key == name else key: each for key, each in request.items()}


class OutputLimitNames:
    """The names that worked after the other had been rejected, by server and model."""

    def __init__(self) -> None:
        self._names: Cache[str] = Cache(1 << 20)

    def learned(self, server: Server, model: str) -> str:
        """The name, or "" if none has been rejected."""
        return self._names.get((server, model)) or ""

    def note(self, server: Server, model: str, accepted: JSON) -> None:
        """Take in a request from `with_other_name` that the server has accepted."""
        self._names.put((server, model), name_in(accepted), _ENTRY_BYTES)
