"""What is made of NCCL's entries in the flight recorder, which only a GPU can produce."""

from trainshed.ipc import position
from trainshed.protocol.stalls import Group

GROUP = Group(id="nccl-0", name="g", size=2)


def entry(number, operation="all_reduce", **fields):
    tensors = {"input_sizes": [[2, 4]], "input_dtypes": ["BFloat16"]}
    call = {"pg_id": 1, "collective_seq_id": number, "profiling_name": f"nccl:{operation}"}
    return call | tensors | {"retired": True, "state": "completed"} | fields


def queued(number, operation="all_reduce"):
    return entry(number, operation, retired=False, state="scheduled")


def test_the_calls_shown_are_around_the_first_that_waits_however_many_queue_behind_it():
    entries = [*map(entry, range(1, 21)), *map(queued, range(21, 90))]
    group = position.summarise(GROUP, entries, 89)
    assert (group.begun, group.done) == (89, 20)
    assert group.calls == {str(number): "all_reduce of 8 bfloat16" for number in range(17, 25)}


def test_a_batch_is_over_with_the_entry_that_stands_for_it():
    group = position.summarise(GROUP, [queued(1), queued(1), entry(1, "coalesced")], 1)
    assert (group.begun, group.done) == (1, 1)


def test_a_first_call_that_still_connects_has_a_number_and_no_entry():
    group = position.summarise(GROUP, [], 1)
    assert (group.begun, group.done) == (1, 0)


def test_a_destroyed_group_of_the_same_name_does_not_count():
    group = position.summarise(GROUP, [entry(7, pg_id=0), queued(1, "all_reduce_barrier")], 1)
    assert (group.begun, group.done, group.calls) == (1, 0, {"1": "barrier"})
