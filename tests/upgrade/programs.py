"""What the jobs run. Each start notes its agent's digest, and dies by SIGKILL when told to."""

COMMON = """
import hashlib, os, pathlib, tempfile, time
from probe import SHARED, note, rank, start

number = start()
(agent,) = pathlib.Path("/trainshed/job").glob("*.pyz")
note(f"agent-{rank()}-{number}", hashlib.sha256(agent.read_bytes()).hexdigest())

def die_if_told():
    if rank() == 1 and (SHARED / f"kill-{number}").exists():
        os.kill(os.getpid(), 9)

def is_finished():
    return (SHARED / "finish").exists()
"""

# Logs each step, so that a lost or repeated one shows. Rank R adds step * (R + 1) to the total.
CHECKPOINTING = (
    COMMON
    + """
import json
import trainshed

def main():
    step = total = 0
    if checkpoint := trainshed.get_checkpoint():
        with checkpoint.as_directory() as directory:
            step, total = json.loads(pathlib.Path(directory, f"rank-{rank()}").read_text())
    while not trainshed.broadcast_from_rank_zero(is_finished()):
        step += 1
        total += sum(trainshed.all_gather(step * (rank() + 1)))
        with open(SHARED / f"steps-{rank()}", "a") as log:
            print(step, file=log)
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, f"rank-{rank()}").write_text(json.dumps([step, total]))
            trainshed.report({"step": step}, trainshed.Checkpoint(directory), f"step-{step}")
        note(f"working-{rank()}-{number}")
        die_if_told()
        time.sleep(0.2)
    return {"steps": step, "total": total}
"""
)

# Knows nothing of trainshed. Notes which of this rank's starts have left a file for it.
PLAIN = (
    COMMON
    + """
out = pathlib.Path(f"out-{rank()}")
out.mkdir(exist_ok=True)
found = sorted(int(path.name) for path in out.iterdir())
(out / str(number)).write_text("weights")
note(f"working-{rank()}-{number}", found)
while not is_finished():
    die_if_told()
    time.sleep(0.05)
numbers = [int(word) for word in pathlib.Path("data/numbers").read_text().split()]
note(f"result-{rank()}", sum(numbers[rank() :: int(os.environ["WORLD_SIZE"])]))
"""
)
