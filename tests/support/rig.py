"""A wrapped client on a fake provider, with its records."""

from ctxbudget import Enforcer, wrap
from tests.conftest import room
from tests.support.dialects import agent, prose, text
from tests.support.provider import Provider, send

BUDGET = room(3000)


class Rig:
    def __init__(self, dialect, budget=BUDGET, *, is_async=False, max_retries=0, provider=None, **options):
        self.dialect, self.provider, self.records = dialect, provider or Provider(), []
        self.raw = self.provider.client(dialect, is_async=is_async, max_retries=max_retries)
        self.enforcer = Enforcer(budget, on_call=self.records.append, **options)
        self.client = wrap(self.raw, self.enforcer)

    def send(self, messages=None, **keywords):
        body = self.dialect.request(messages or agent(self.dialect, 12), "Be brief.")
        return send(self.client, self.dialect, body, **keywords)

    def assert_trimmed(self, calls=1):
        assert [record.status for record in self.records] == ["ok"] * calls
        assert all(prose(450, 0) not in text(body) and "TASK" in text(body) for body in self.provider.bodies)
        assert [record.usage.prompt for record in self.records] == self.provider.sizes
        assert max(self.provider.sizes) <= 3000

    @property
    def statuses(self):
        return [record.status for record in self.records]


async def drain(stream):
    return [event async for event in await stream]
