import pytest

from trainshed.agent.standby.memory import Gauge, Room

MACHINE = Room(6 << 30, 8 << 30)
V1 = "36 27 0:32 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
V2 = "36 27 0:32 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"


def group(directory, limit, version):
    names = (
        ["max", "current", ""] if version == 2 else ["limit_in_bytes", "usage_in_bytes", "total_"]
    )
    stat = f"anon 1\n{names[2]}inactive_file 100\n{names[2]}active_file 50\n"
    files = {f"memory.{names[0]}": limit, f"memory.{names[1]}": "700", "memory.stat": stat}
    return {f"sys/fs/cgroup/{directory}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("own", "mount", "files", "rooms"),
    [
        ("0::/", V2, group(".", "1000\n", 2), [Room(450, 1000)]),
        ("0::/", V2, group(".", "max\n", 2), []),
        ("0::/pod/one", V2, group("pod/one", "max", 2) | group("pod", "900", 2), [Room(350, 900)]),
        ("4:memory:/pod/one", V1.format("/pod/one"), group("memory", "800", 1), [Room(250, 800)]),
        ("4:memory:/pod", V1.format("/"), group("memory/pod", str(2**63 - 4096), 1), []),
        ("0::/", "", {}, []),
    ],
)
def test_room_is_what_no_process_holds_under_each_limit(tmp_path, own, mount, files, rooms):
    proc = {
        "proc/meminfo": f"MemTotal: {8 << 20} kB\nMemAvailable:   {6 << 20} kB\n",
        "proc/self/cgroup": own,
        "proc/self/mountinfo": mount,
    }
    for name, text in (proc | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Gauge(tmp_path).read() == [MACHINE, *rooms]
