"""A transfer's memory does not grow with the file."""

import os

from tests.unit.checkpoints.test_faults import run_python

MEBIBYTES = int(os.environ.get("TRANSFER_MEBIBYTES", "400"))


def test_a_large_file_goes_to_s3_and_back_in_bounded_memory(s3_server, tmp_path):
    (tmp_path / "source").mkdir()
    with open(tmp_path / "source" / "model", "wb") as file:
        file.truncate(MEBIBYTES << 20)
    program = f"""
        def mebibytes(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) >> 10

        def growth(action):
            pathlib.Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
            before = mebibytes("VmRSS:")
            action()
            return mebibytes("VmHWM:") - before

        upload = Run(storage, Retention()).begin("large")
        print(growth(lambda: storage.upload(Checkpoint("{tmp_path}/source"), upload)))
        print(growth(lambda: storage.checkpoint("large").to_directory("{tmp_path}/copy")))
    """
    up, down = map(int, run_python(s3_server.uri("memory"), program))
    assert (tmp_path / "copy" / "model").stat().st_size == MEBIBYTES << 20
    (tmp_path / "copy" / "model").unlink()
    print(f"{MEBIBYTES} MiB: {up} MiB more to upload, {down} MiB more to download")
    assert max(up, down) < 250
