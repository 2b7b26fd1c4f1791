import random

from trainshed.runtime import keepers


def test_a_keeper_is_as_far_away_as_can_be():
    chance = random.Random(0)
    for _ in range(500):
        nodes = [f"node-{chance.randrange(3)}" for _ in range(chance.randint(1, 4))]
        pods = [(node, str(number)) for number, node in enumerate(nodes)]
        places = [pod for pod in pods for _ in range(chance.randint(1, 3))]
        for ward, keeper in enumerate(keepers.assign(places)):
            assert (places[ward][0] != places[keeper][0]) == (len(set(nodes)) > 1)
            assert (places[ward] != places[keeper]) == (len(nodes) > 1)
            assert (ward != keeper) == (len(places) > 1)


def test_equal_nodes_keep_equal_shares():
    places = [(f"node-{rank // 4}", f"pod-{rank // 2}") for rank in range(12)]
    assert sorted(keepers.assign(places)) == list(range(12))
