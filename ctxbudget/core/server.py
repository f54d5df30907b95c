"""The server that a call goes to, which decides its prices and what a model's name means."""

import re
from typing import Literal, NamedTuple

Platform = Literal["", "azure", "bedrock", "vertex"]
_PLATFORMS: dict[Platform, str] = {
    "azure": r"azure|foundry",
    "bedrock": r"bedrock",
    "vertex": r"vertex|aiplatform",
}
MAKERS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_AT_A_MAKER = re.compile(f"({'|'.join(map(re.escape, MAKERS.values()))})(/|:|$)")


class Server(NamedTuple):
    """`Server()` is one that was not named, as with `plan`."""

    url: str = ""
    platform: Platform = ""

    @property
    def is_a_makers(self) -> bool:
        """Whether it is OpenAI's, Anthropic's, Google's or a cloud's. Those reject a prompt that is too long."""
        return bool(self.platform or _AT_A_MAKER.match(self.url))

    @staticmethod
    def at(url: str, client: str = "") -> "Server":
        """The server at an address. The name of the SDK's client class shows the platform behind a gateway too."""
        url = url if "//" in url or not url else f"https://{url}"
        signs = f"{client} {url.partition('//')[2].partition('/')[0]}".lower()
        return Server(url, next((name for name, pattern in _PLATFORMS.items() if re.search(pattern, signs)), ""))


UNNAMED = Server()
