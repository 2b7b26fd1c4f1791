"""Which pods have failed a check, and what it has measured, in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures.node_check import pairing
from trainshed_operator.controller.failures.node_check.evidence import Evidence, Link, Subject

_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))


class Fault(NamedTuple):
    pod: Subject
    why: str  # follows "pod NAME failed the check: "
    blames_node: bool


class Verdict(NamedTuple):
    faults: list[Fault]
    doubts: list[str]  # what went badly or was not tried, with nobody to blame
    measured: str


def judge(evidence: Evidence, silent: Sequence[Subject] = ()) -> Verdict:
    """`silent` are the pods that have not answered the last round."""
    faults = {fault.pod: fault for fault in _link_faults(evidence)}
    if 2 * len(silent) <= len(evidence.pods):  # or the trouble is between them and the operator
        faults |= {pod: Fault(pod, "its agent did not answer", False) for pod in silent}
    for pod in filter(evidence.has_bad_device, evidence.pods):
        faults[pod] = Fault(pod, _describe_device(evidence, pod), True)
    others = (pod for pod in evidence.pods if pod not in faults)
    doubts = [f"pod {pod.name}: {doubt}" for pod in others if (doubt := _doubt(evidence, pod))]
    return Verdict(list(faults.values()), doubts, "; ".join(_measurements(evidence)))


def _link_faults(evidence: Evidence) -> list[Fault]:
    """If half of the job is slow, that is how its network is laid out."""
    pods = list(filter(evidence.has_bad_link, evidence.pods))
    nodes = {pod.node for pod in pods}
    are_few = 2 * len(pods) < len(evidence.pods) or 2 * len(nodes) < len(evidence.nodes)
    faults = []
    for pod in pods:
        strikes = evidence.strikes(pod)
        if are_few or all(link.error for link in strikes):
            why = _describe_links(evidence, strikes)
            faults.append(Fault(pod, why, pod.node not in evidence.cleared_nodes))
    return faults


def _doubt(evidence: Evidence, pod: Subject) -> str | None:
    if not any(reading.devices for reading in pod.readings):
        return "its tests did not start in time"
    if evidence.doubtful_device(pod):
        return _describe_device(evidence, pod)
    if pod in evidence.cleared or len(evidence.pods) == 1:
        return None
    links = evidence.links_of[pod]
    return _describe_links(evidence, links) if links else "its link was not tested"


def _describe_links(evidence: Evidence, links: list[Link]) -> str:
    tests = count(len(links), "test")
    if not (working := [link for link in links if not link.error]):
        return f"its link failed in {tests} ({links[-1].error})"
    best = max(working, key=lambda link: link.speed)
    return (
        f"its link reached {_bits(best.speed)} at best in {tests},"
        f" and its peers' {_bits(evidence.expected(best))}"
    )


def _describe_device(evidence: Evidence, pod: Subject) -> str:
    doubtful = evidence.doubtful_device(pod)
    assert doubtful
    index, results = doubtful
    which = f"its GPU {index}" if results[0].is_gpu else "its CPU"
    tests = count(len(results), "test")
    if not (working := [device for device in results if not device.error]):
        return f"{which} failed in {tests} ({results[-1].error})"
    best = max(working, key=lambda device: device.speed)
    return (
        f"{which} reached {_operations(best.speed)} at best in {tests},"
        f" and its peers {_operations(evidence.typical_speeds[best.name])}"
    )


def _measurements(evidence: Evidence) -> Iterator[str]:
    if working := [link for link in evidence.telling if not link.error]:
        speeds = [link.speed for link in working]
        typical = evidence.expected(min(working, key=lambda link: link.crowd))
        said = f"links over {working[0].medium} ran at {_bits(typical)}"
        said += f", the slowest at {_bits(min(speeds))}" if speeds[1:] else ""
        yield said + (", with no independent pair to compare" if pairing.hubs(evidence) else "")
    for name, speed in list(evidence.typical_speeds.items())[:2]:
        yield f"{name} ran at {_operations(speed)}" if speed else f"{name} works"


def _bits(bytes_per_second: float) -> str:
    return _scaled(8 * bytes_per_second, "bit/s")


def _operations(per_second: float) -> str:
    return _scaled(per_second, "op/s")


def _scaled(number: float, unit: str) -> str:
    prefix, scale = next((each for each in _PREFIXES if number >= each[1]), ("", 1))
    return f"{float(f'{number / scale:.3g}'):g} {prefix}{unit}"
