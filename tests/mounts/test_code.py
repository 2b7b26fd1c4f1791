"""The suite of code snapshots, with storage on a node's mount."""

import pytest

from tests.unit.code.test_snapshot import (
    test_a_damaged_chunk_is_never_delivered_and_can_be_sent_again,
    test_a_tree_arrives_as_it_was,
    test_new_code_replaces_the_old_and_leaves_what_the_program_wrote,
    test_nothing_is_written_through_a_link_that_the_program_has_made,
)

__all__ = [
    "test_a_damaged_chunk_is_never_delivered_and_can_be_sent_again",
    "test_a_tree_arrives_as_it_was",
    "test_new_code_replaces_the_old_and_leaves_what_the_program_wrote",
    "test_nothing_is_written_through_a_link_that_the_program_has_made",
]


@pytest.fixture
def places(tmp_path, views, mount):
    """Only where it is shared is the working directory on the mount too."""
    node = views.nodes[0]
    made = [tmp_path / "project", node / "storage", (node if mount == "nfs" else tmp_path) / "work"]
    for directory in made:
        directory.mkdir()
    return made
