"""An Azure deployment may be named after one model and serve another."""

from ctxbudget.config.budget import Budget
from ctxbudget.config.models import known_limits, undated
from ctxbudget.config.tables import ModelSettings
from ctxbudget.core.cache import Cache
from ctxbudget.core.server import Server

_ENTRY_BYTES = 500


class Deployments:
    """The models that replies have shown to stand behind misleading names."""

    def __init__(self) -> None:
        self._served: Cache[str] = Cache(1 << 20)

    def note(self, server: Server, name: str, served: str | None) -> None:
        """Take in the model that a reply names. On other servers it may be a gateway's choice for this call only."""
        if served and (server.platform == "azure" or not server.url) and known_limits(name).window:
            is_another = known_limits(served).window and undated(served) != undated(name) and "/" not in served
            self._served.put((server, name), served if is_another else name, _ENTRY_BYTES)

    def budget_for(self, server: Server, name: str, budget: Budget) -> Budget:
        """The budget, with what is known of the model behind a name. Until a reply shows that, `window` is believed."""
        own = budget.settings_for(name) or ModelSettings()
        if own.like or own.window:
            return budget
        served, window = self._served.get((server, name)), known_limits(name).window
        if served and served != name:
            return budget.replace(models={name: own.model_copy(update={"like": served})})
        if not served and server.platform == "azure" and window and budget.window and budget.window > window:
            return budget.replace(models={name: own.model_copy(update={"window": budget.window})})
        return budget
