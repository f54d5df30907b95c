"""The seam for LangChain's chat models, each of which holds several SDK clients that must all be wrapped."""

from collections.abc import Callable
from typing import Any

from ctxbudget.clients.seam import moved, subclass
from ctxbudget.core.errors import UnsupportedClient


def wrap(model: Any, packages: set[str], wrap_client: Callable[[Any], Any]) -> Any:
    """A copy of a chat model whose SDK clients are wrapped."""
    clients, base = _wrapped_clients(model, packages, wrap_client), type(model)
    wrapped = model.model_copy(update=clients)
    if any(getattr(wrapped, name) is not client for name, client in clients.items()):
        raise moved(model, "its clients cannot be replaced")

    def initialize(self: Any, **fields: Any) -> None:
        """`configurable_fields` builds a new model from the class, with new clients, for each call."""
        base.__init__(self, **fields)
        vars(self).update(_wrapped_clients(self, packages, wrap_client))

    object.__setattr__(wrapped, "__class__", subclass(base, __init__=initialize))
    # A chat model may close its client when it is collected, and the copy shares the original's connections.
    vars(wrapped)["_ctxbudget_keeps"] = lambda: model
    return wrapped


def _wrapped_clients(model: Any, packages: set[str], wrap_client: Callable[[Any], Any]) -> dict[str, Any]:
    if "langchain_openai" in packages and hasattr(model, "root_client"):
        clients: dict[str, Any] = {}
        for root, completions in (("root_client", "client"), ("root_async_client", "async_client")):
            if (client := getattr(model, root)) is not None:
                clients[root] = wrap_client(client)
                clients[completions] = clients[root].chat.completions
        if not clients:
            raise moved(model, "it holds no OpenAI client")
    elif "langchain_anthropic" in packages and hasattr(model, "_async_client"):
        clients = {name: wrap_client(getattr(model, name)) for name in ("_client", "_async_client")}
    elif "langchain_google_genai" in packages and hasattr(model, "client"):
        clients = {"client": wrap_client(model.client)}
    else:
        raise UnsupportedClient(
            f"Cannot wrap a {type(model).__name__}. From LangChain, wrap a ChatOpenAI, AzureChatOpenAI, ChatAnthropic "
            "or ChatGoogleGenerativeAI itself, before bind_tools() or with_structured_output()."
        )
    return clients
