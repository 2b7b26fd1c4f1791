import asyncio

from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.cache import agent_config_maps
from trainshed_operator.kube.cache.agent_config_maps import AgentConfigMaps

KEY = ("team", "abcd1234")
PATH = "/api/v1/namespaces/team/configmaps/trainshed-agent-abcd1234"


class Api:
    def __init__(self, *stored):
        self.stored, self.creations, self.errors = set(stored), 0, []
        self.deleting, self.may_delete = asyncio.Event(), asyncio.Event()
        self.may_delete.set()

    async def create(self, path, body):
        await asyncio.sleep(0)
        self.creations += 1
        self.stored.add(f"{path}/{body['metadata']['name']}")

    async def call(self, method, path, query):
        assert (method, query) == ("DELETE", {"dryRun": "All"})
        if path not in self.stored:
            raise ApiError(404, "not found")

    async def find(self, method, path):
        self.deleting.set()
        await self.may_delete.wait()
        if self.errors:
            raise self.errors.pop()
        self.stored.discard(path)


async def test_jobs_that_come_together_make_one_which_is_made_again_only_if_it_is_gone(monkeypatch):
    api, maps = Api(), AgentConfigMaps()
    await asyncio.gather(*(maps.ensure(api, *KEY) for _ in range(50)))
    assert (api.stored, api.creations) == ({PATH}, 1)
    monkeypatch.setattr(agent_config_maps, "TRUSTED_FOR_S", -1)
    await maps.ensure(api, *KEY)
    assert api.creations == 1
    api.stored.clear()
    await maps.ensure(api, *KEY)
    assert api.stored == {PATH}


async def test_one_that_an_earlier_leader_made_goes_with_its_last_job_despite_an_outage():
    api, maps = Api(PATH), AgentConfigMaps()
    await maps.clean_up(api, lambda: {KEY})
    api.errors.append(ApiError(503, "down"))
    await maps.clean_up(api, set)
    assert api.stored == {PATH}
    await maps.clean_up(api, set)
    assert not api.stored


async def test_a_job_that_comes_during_the_deletion_gets_a_new_one():
    api, maps, used = Api(), AgentConfigMaps(), set()
    await maps.ensure(api, *KEY)
    api.may_delete.clear()
    cleaning = asyncio.create_task(maps.clean_up(api, lambda: used))
    await api.deleting.wait()
    used.add(KEY)
    ensuring = asyncio.create_task(maps.ensure(api, *KEY))
    await asyncio.sleep(0)
    api.may_delete.set()
    await asyncio.gather(cleaning, ensuring)
    assert api.stored == {PATH}
