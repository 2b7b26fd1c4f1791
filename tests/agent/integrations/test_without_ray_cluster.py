"""What a job is told when it wants Ray Data and cannot have it. None of these starts Ray."""

import subprocess
import sys


async def test_a_job_with_no_datasets_is_told_which_field_to_set(pods):
    group = await pods.function("""
        import sys, helpers, trainshed

        def main():
            try:
                trainshed.get_dataset_shard("train")
            except KeyError as error:
                helpers.put("outcome", [str(error), "ray" in sys.modules])
    """)
    await group.succeed()
    message, imported_ray = await group.get("outcome")
    assert "spec.datasets" in message
    assert not imported_ray


async def test_an_image_without_ray_is_refused_for_good(pods, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = [tmp_path / "bare/bin/python"]
    group = await pods.function("def main(): pass", start_ray=True, python=python)
    [state] = await group.run()
    assert state.failure.permanent
    assert "need an image with ray[data]" in state.failure.summary
