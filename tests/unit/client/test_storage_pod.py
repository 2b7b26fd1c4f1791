import os
import subprocess
import sys
import time

from trainshed_client.access import storage_pod


def test_a_pod_that_holds_quota_is_left_only_the_time_to_be_claimed(tmp_path):
    (busy := tmp_path / "busy").touch()
    *flags, program = storage_pod._END_SOON[1:]
    began = time.time()
    program = program.replace(storage_pod._BUSY_FILE, str(busy))
    subprocess.run([sys.executable, *flags, program], check=True)
    told_at = os.stat(busy).st_mtime + storage_pod.IDLE_S - storage_pod._LAST_CALL_S
    assert began <= told_at <= time.time()
