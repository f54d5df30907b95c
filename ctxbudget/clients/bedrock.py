"""The seam for boto3's `bedrock-runtime` client. `_make_api_call` is above validation, retries and signing."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from ctxbudget.budget.caps.allowances import key_fingerprints
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.follower import Follower, Source, abandon_with
from ctxbudget.clients.seam import ORIGINAL, require_method, view
from ctxbudget.core.errors import UnsupportedClient
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.core.tree import obj, parsed, string, without
from ctxbudget.formats.base import Route
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.formats.unbudgeted import other_route

SUMMARY_API = "bedrock.converse"
_COUNT = "CountTokens"


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A view of a client that enforces a budget on `converse` and `converse_stream`."""
    if client.meta.service_model.service_name != "bedrock-runtime" or hasattr(client, "__aenter__"):
        raise UnsupportedClient("From AWS, wrap a sync boto3.client('bedrock-runtime').")
    require_method(client, type(client), "_make_api_call", "operation_name", "api_params")
    forward = client._make_api_call

    def make_api_call(_: Any, operation_name: str, api_params: JSON) -> Any:
        if (route := _route(client, operation_name, api_params)) is None:
            return forward(operation_name, api_params)
        # The attribute of credentials that refresh themselves is read as it stands, since asking may fetch new ones.
        credentials = getattr(client._get_credentials(), "__dict__", {})
        keys = key_fingerprints(credentials.get("access_key") or credentials.get("_access_key"))
        destination = Destination(route, client.meta.endpoint_url, client=type(client).__name__, keys=keys)
        if not enforcer.has_a_say_in(destination):
            return forward(operation_name, api_params)
        driver = enforcer.begin(destination)
        send = _reporting_retries(client, driver) if driver.exchange.has_caps else forward
        if route.other:
            return _other_call(driver, lambda _: send(operation_name, api_params), api_params.get("body"))
        driver.send, driver.count = lambda body: send(operation_name, body), forward
        driver.ask = lambda _, body: send("Converse", body)
        response = driver.run(driver.exchange.send(api_params))
        if "stream" in response:
            return {**response, "stream": _followed(response, driver)}
        driver.run(driver.exchange.succeed(without(response, "output")))
        return response

    return view(client, _make_api_call=make_api_call, **{ORIGINAL: lambda _: client})


def _route(client: Any, operation_name: str, api_params: JSON) -> Route | None:
    """What an operation is, or None if it is free."""
    model = string(api_params.get("modelId"))
    if operation_name in ("Converse", "ConverseStream"):
        return Route(SUMMARY_API, model, _COUNT if hasattr(client, "count_tokens") else None)
    http = client.meta.service_model.operation_model(operation_name).http
    return other_route(http["method"], http["requestUri"].replace("{modelId}", quote(model, safe="")))


def _other_call(driver: Driver, send: Callable[[JSON], Any], body: Any) -> Any:
    """The body of the reply is the caller's to read, and a header has its usage."""
    driver.send = send
    response = driver.run(driver.exchange.send(parsed(body) if isinstance(body, str | bytes) else {}))
    tokens = obj(obj(response.get("ResponseMetadata")).get("HTTPHeaders")).get("x-amzn-bedrock-input-token-count")
    driver.run(driver.exchange.succeed({"usage": {"input_tokens": tokens}}))
    return response


def _reporting_retries(client: Any, driver: Driver) -> Callable[[str, JSON], Any]:
    """`_make_api_call`, telling the driver when botocore sends a request again."""

    def needs_retry(
        _: Any, attempts: int, operation: Any, request: Any, response: Any = None, error: Any = None
    ) -> Any:
        if will := client._endpoint._needs_retry(attempts, operation, request, response, error):
            driver.run(driver.exchange.retry(error or HTTPStatusError(response[0].status_code, b"")))
        return will

    method: Callable[[str, JSON], Any] = _retrying_by(client, needs_retry)._make_api_call
    return method


def _retrying_by(client: Any, needs_retry: Callable[..., Any]) -> Any:
    """A view of a client in which this decides whether botocore sends a request again."""
    endpoint = view(client._endpoint, _needs_retry=needs_retry)
    return view(client, _endpoint=property(lambda _: endpoint))


def _followed(response: JSON, driver: Driver) -> Any:
    """An event stream of the same class, which records the call when it ends, is closed or is collected."""
    events = response["stream"]
    follower = Follower(driver, response, lambda each: Source(iter(each["stream"]), decode=dict))

    def close(_: Any) -> None:
        driver.run(driver.exchange.abandon())
        events.close()

    def iterate(_: Any) -> Iterator[JSON]:
        """As a generator it keeps the stream alive. Its end abandons nothing: a caller may go on in another loop."""
        yield from follower

    followed = view(events, __iter__=iterate, close=close)
    abandon_with(followed, driver)
    return followed


def server_of(client: Any) -> Server:
    """Where a client's calls go."""
    return Server.at(client.meta.endpoint_url, type(client).__name__)


def create(client: Any, model: str, body: JSON, *, once: bool = False) -> Any:
    """Make one call in SUMMARY_API. If only `once`, the SDK does not retry it."""
    return (_retrying_by(client, lambda *_, **__: False) if once else client).converse(**body)
