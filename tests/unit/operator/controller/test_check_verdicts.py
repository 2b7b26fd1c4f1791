"""The pairing and the verdict, on seeded layouts of pods."""

import random

import pytest

from tests.unit.operator.controller.hardware import DOWN, SLOW, Hardware
from trainshed.protocol.checks import MAX_ROUNDS, Device, Reading
from trainshed_operator.controller.failures.node_check import pairing, verdict
from trainshed_operator.controller.failures.node_check.evidence import STRIKES, Evidence, Subject

SEEDS = range(150)


def check(nodes, hardware, busy=()):
    """`nodes` is each pod's. Returns the verdict, and the rounds that it took."""
    pods = [Subject(name, node, [], node in busy) for name, node in nodes.items()]
    round_ = 0
    while round_ < MAX_ROUNDS and (planned := pairing.next_round(Evidence(pods))):
        round_ += 1
        assert all(other is not pod and planned[other] is pod for pod, other in paired(planned))
        partners = {pod.name: other and other.name for pod, other in planned.items()}
        readings = hardware.measure(round_, partners, nodes)
        for pod in planned:
            pod.readings.append(readings[pod.name])
    return verdict.judge(Evidence(pods)), round_


def paired(planned):
    return [(pod, other) for pod, other in planned.items() if other]


def on(nodes):
    return {f"p{slot}": node for slot, node in enumerate(nodes)}


def layout(chance, least_nodes=1):
    counts = [chance.choice([1, 1, 2, 3]) for _ in range(chance.randint(least_nodes, 7))]
    nodes = [f"n{number}" for number, count in enumerate(counts) for _ in range(count)]
    chance.shuffle(nodes)
    return on(nodes)


def blamed(found):
    return {fault.pod.name: fault.blames_node for fault in found.faults}


def jittery(chance):
    hardware = Hardware(chance.choice([1, 4]))
    hardware.noise = lambda _: chance.uniform(0.6, 1)
    return hardware


def test_sound_pods_pass_within_three_rounds():
    for seed in SEEDS:
        chance = random.Random(seed)
        found, rounds = check(layout(chance), jittery(chance))
        assert (found.faults, found.doubts) == ([], []), seed
        assert rounds <= 3, seed


def test_no_noise_in_fewer_rounds_than_strikes_condemns_a_pod():
    retested = 0
    for seed in SEEDS:
        chance = random.Random(seed)
        hardware, noisy = jittery(chance), chance.sample(range(1, 5), STRIKES - 1)

        def noise(round_, chance=chance, noisy=noisy):
            return chance.choice([0, 0.01, 0.3, 1] if round_ in noisy else [0.6, 1])

        hardware.noise = noise
        found, rounds = check(layout(chance), hardware)
        assert found.faults == [], seed
        retested += rounds > 3
    assert retested > 10


@pytest.mark.parametrize("speed", [SLOW, DOWN])
def test_one_bad_node_among_three_or_more_is_found_and_no_other(speed):
    for seed in SEEDS:
        chance = random.Random(seed)
        nodes, hardware = layout(chance, least_nodes=3), jittery(chance)
        bad = chance.choice(list(nodes.values()))
        hardware.links[bad] = speed
        faults = check(nodes, hardware)[0].faults
        assert {(fault.pod.node, fault.blames_node) for fault in faults} == {(bad, True)}, seed


@pytest.mark.parametrize("speed", [SLOW, DOWN])
@pytest.mark.parametrize("nodes", ["aaa", "aaaa", "aabb", "abab", "aabbc", "abc", "abcd", "abcde"])
def test_a_pods_own_link_is_found_and_blames_only_a_node_without_a_sound_pod(nodes, speed):
    for pod, node in on(nodes).items():
        hardware = Hardware()
        hardware.links[pod] = speed
        assert blamed(check(on(nodes), hardware)[0]) == {pod: nodes.count(node) == 1}


def test_four_pods_take_one_round_or_three_with_a_bad_one():
    hardware = Hardware()
    assert check(on("abcd"), hardware)[1] == 1
    hardware.links["c"] = SLOW
    found, rounds = check(on("abcd"), hardware)
    assert rounds == 3
    [fault] = found.faults
    assert fault.why == "its link reached 400 Mbit/s at best in 3 tests, and its peers' 8 Gbit/s"


@pytest.mark.parametrize("nodes", ["ab", "aa", "aabb"])
def test_a_link_between_only_two_has_no_culprit(nodes):
    hardware = Hardware()
    hardware.links = {"p0": SLOW, "a": SLOW}
    found, _ = check(on(nodes), hardware)
    assert (found.faults, "no independent pair" in found.measured) == ([], True)
    hardware.links = {"p0": DOWN, "a": DOWN}
    found, rounds = check(on(nodes), hardware)
    assert (found.faults, rounds) == ([], STRIKES)
    assert found.doubts[0] == "pod p0: its link failed in 3 tests (timed out)"


@pytest.mark.parametrize("bad", ["ab", "ac", "ad", "bc", "bd", "cd"])
def test_half_of_the_nodes_are_condemned_if_cut_off_but_not_if_far_away(bad):
    hardware = Hardware()
    hardware.links = dict.fromkeys(bad, SLOW)
    assert check(on("abcd"), hardware)[0].faults == []
    hardware.links = dict.fromkeys(bad, DOWN)
    assert {fault.pod.node for fault in check(on("abcd"), hardware)[0].faults} == set(bad)


def test_a_crowded_node_and_one_that_stores_files_are_not_slow():
    found, rounds = check(on("a" * 8 + "bcdefghijk"), Hardware())
    assert (found.faults, found.doubts, rounds) == ([], [], 1)
    hardware = Hardware()
    hardware.links["a"] = SLOW
    found, _ = check(on("abcd"), hardware, busy="a")
    assert (found.faults, len(found.doubts)) == ([], 1)


@pytest.mark.parametrize(
    "fault", [{"speed": 2e11}, {"error": "ECC"}, {"error": "wrong", "miscalculates": True}]
)
def test_one_bad_gpu_is_found_wherever_it_has_a_peer(fault):
    for seed in SEEDS[:50]:
        chance = random.Random(seed)
        nodes, hardware = layout(chance), Hardware(4)
        pod = chance.choice(list(nodes))
        hardware.devices[pod] = fault
        found, _ = check(nodes, hardware)
        assert blamed(found) == {pod: True}, seed
        assert found.faults[0].why.startswith("its GPU 3 ")


@pytest.mark.parametrize("fault", [{"name": "T4", "speed": 1e11}, {"speed": 0}])
def test_another_model_and_a_shared_gpu_are_not_slow(fault):
    hardware = Hardware()
    hardware.devices["a"] = fault
    assert check(on("abcd"), hardware)[0][:2] == ([], [])


def test_an_error_on_every_device_is_the_images_but_a_lone_wrong_result_is_not():
    hardware = Hardware()
    hardware.devices = {node: {"error": "no kernel"} for node in "abc"}
    found, _ = check(on("abc"), hardware)
    assert (found.faults, len(found.doubts)) == ([], 3)
    hardware.devices["a"] = {"error": "wrong", "miscalculates": True}
    assert blamed(check(on("a"), hardware)[0]) == {"p0": True}


def test_a_wrong_result_counts_beside_a_slow_device_and_with_no_sound_peer():
    wrong = Device(name="L4", error="wrong", miscalculates=True)
    devices = [Device(name="L4", error="ECC"), wrong]
    pods = [Subject(name, name, [Reading(round=1, devices=devices)]) for name in "ab"]
    assert blamed(verdict.judge(Evidence(pods))) == {"a": True, "b": True}


def test_a_pod_cannot_make_up_tests_of_another():
    lies = [Reading(round=at, partner="p1", error="refused") for at in range(1, MAX_ROUNDS)]
    assert Evidence([Subject("p0", "a", lies), Subject("p1", "b", [Reading(round=1)])]).links == []


def test_a_bad_node_among_a_thousand_pods_is_found():
    hardware = Hardware()
    hardware.links["n7"] = SLOW
    found, rounds = check(on([f"n{slot // 8}" for slot in range(1024)]), hardware)
    assert ({fault.pod.node for fault in found.faults}, rounds) == ({"n7"}, 3)
