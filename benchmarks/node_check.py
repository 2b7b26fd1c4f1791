"""Times the check of the nodes with one slow link among four pods. `make bench-check` runs it.

The clock runs from when the pods may finish their set-up until the status names the pod and has
given its place to another.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import results, sandbox
from tests.e2e.cluster import Api, Namespace, kubectl
from tests.support import links

TARGET_S = 15


def check(name: str, *, with_slow_link: bool) -> tuple[float, bool]:
    """The seconds until the verdict, and whether that was right."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as shared:
        Path(shared).chmod(0o777)
        namespace = Namespace(Api(), "default", Path(shared))
        job = links.submit(namespace, name)
        slow = [links.throttle(job)] if with_slow_link else []
        began = time.monotonic()
        namespace.signal("go")
        found = job.wait(lambda status: "nodeCheck" in status)["nodeCheck"]
        seconds = time.monotonic() - began
        print(f"{seconds:.1f} s: {found['message']}", flush=True)
        kubectl("delete", "tj", name, "--cascade=foreground")
    return seconds, [one["pod"] for one in found.get("failedPods", ()) if one["replaced"]] == slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = range(parser.parse_args().repeats)
    sandbox.require("make bench-check")
    verdicts = []
    for name, words in (("sound", "four sound pods pass"), ("slow", "a slow link is isolated")):
        trials = [check(f"{name}-{n}", with_slow_link=name == "slow") for n in repeats]
        times, right = zip(*trials, strict=True)
        said = (
            f"{words} in {statistics.median(times):.1f} s (longest {max(times):.1f}; wants"
            f" {TARGET_S}), rightly in {sum(right)} of {len(right)} trials"
        )
        verdicts.append((all(right) and max(times) <= TARGET_S, said))
    print(f"load {os.getloadavg()[0]:.1f}")
    results.conclude(verdicts)


if __name__ == "__main__":
    main()
