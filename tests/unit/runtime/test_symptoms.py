"""Timeouts, in torch's own words, are told from the errors that cause them."""

import signal

import pytest

from trainshed.runtime import failures

PREFIX = "[PG ID 0 PG GUID 0(default_pg) Rank 1] "
TIMEOUT = (
    "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=20, OpType=ALLREDUCE,"
    " NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
)
STACKS = "Fatal Python error: Aborted\n\n" + '  File "train.py", line 9 in step\n' * 200
GONE = RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4122")


def uncaught(text):
    return (
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        f"  what():  {PREFIX}Process group watchdog thread terminated with exception: {text}\n"
    )


def aborted(stderr, number=signal.SIGABRT):
    return failures.with_output(failures.from_exit(-number, 1, 0), stderr + STACKS)


@pytest.mark.parametrize(
    "stderr",
    [
        uncaught(TIMEOUT),
        "OSError: a download that was tried again\n" + uncaught(TIMEOUT),
        f"[rank1]:[F101 10:00:00.000000000 ProcessGroupNCCL.cpp:1557] {PREFIX}{PREFIX}Terminating"
        " the process after attempting to dump debug info, due to ProcessGroupNCCL watchdog"
        " hang.\n",
    ],
)
def test_an_abort_by_nccls_watchdog_or_its_monitor_is_a_symptom(stderr):
    failure = aborted(stderr)
    assert (failure.collateral, failure.timed_out) == (True, True)
    assert not aborted(stderr, signal.SIGSEGV).collateral


def test_an_error_of_the_device_that_the_watchdog_finds_is_a_cause():
    failure = aborted(uncaught("CUDA error: uncorrectable ECC error encountered"))
    assert (failure.collateral, failure.timed_out) == (False, False)
    assert failure.summary.endswith("CUDA error: uncorrectable ECC error encountered")


@pytest.mark.parametrize(
    ("error", "is_symptom"),
    [
        (RuntimeError(TIMEOUT), True),
        (RuntimeError("Timed out waiting 1000ms for recv operation to complete"), True),
        (RuntimeError("[Rank 0]: Rank 1 failed to pass monitoredBarrier in 1000 ms"), True),
        (RuntimeError("wait timeout after 1000ms, keys: /default_pg/0"), True),
        (
            RuntimeError("Timed out after 301 seconds waiting for clients. 1/2 clients joined."),
            True,
        ),
        (RuntimeError("DataLoader timed out after 5 seconds"), False),
        (TimeoutError("The read operation timed out"), False),
    ],
    ids=str,
)
def test_only_a_wait_for_other_ranks_is_a_symptom(error, is_symptom):
    failure = failures.from_exception(error, 0, 0)
    assert (failure.collateral, failure.timed_out) == (is_symptom, is_symptom)


def lose_a_peer_in_the_clean_up():
    try:
        raise ValueError("bad batch")
    finally:
        raise RuntimeError(*GONE.args)


def lose_a_peer_after_recovering():
    try:
        raise FileNotFoundError("checkpoint")
    except FileNotFoundError:
        lose_a_peer()


def lose_a_peer():
    raise RuntimeError(*GONE.args)


@pytest.mark.parametrize(
    ("program", "said"),
    [(lose_a_peer_in_the_clean_up, "ValueError"), (lose_a_peer_after_recovering, "RuntimeError")],
)
def test_a_symptom_in_a_clean_up_does_not_hide_its_cause(program, said):
    with pytest.raises(RuntimeError) as caught:
        program()
    failure = failures.from_exception(caught.value, 0, 0)
    assert failure.summary.startswith(f"raised {said}")
    assert failure.collateral is (said == "RuntimeError")
