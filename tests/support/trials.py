"""Real agents' rounds in a check of the nodes, ordered as the operator does."""

from trainshed.protocol.checks import Partner, Trial


def order(agent, number, other=None):
    partner = other and Partner(pod=other.name, host=other.host, port=other.port)
    agent.operator.order("stop", 0, trial=Trial(check=1, round=number, partner=partner))


async def reading(agent, number):
    def find(state):
        return [one for one in state.preparation.checks.readings if one.round == number]

    [found] = find(await agent.operator.wait_for(find))
    return found


async def ready(group):
    for agent in group.agents:
        await agent.operator.wait_for(lambda state: state.preparation.checks.stage == "ready")


async def together(group, number=1):
    """The readings of a group of two."""
    await ready(group)
    order(group[0], number, group[1])
    order(group[1], number, group[0])
    return [await reading(agent, number) for agent in group.agents]
