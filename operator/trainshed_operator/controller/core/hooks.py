"""The callback hooks that a transition can owe. The values are stored in the status."""

import enum


class Hook(enum.StrEnum):
    AFTER_CONTROLLER_START = "after_controller_start"
    AFTER_STATE_UPDATE = "after_controller_state_update"
    BEFORE_RESIZE_DECISION = "before_controller_execute_resize_decision"
    BEFORE_FAILURE_DECISION = "before_controller_execute_failure_decision"
    ON_START_WORKER_GROUP = "on_controller_start_worker_group"
    BEFORE_CONTROLLER_SHUTDOWN = "before_controller_shutdown"
    AFTER_CONTROLLER_FINISH = "after_controller_finish"
    BEFORE_CONTROLLER_ABORT = "before_controller_abort"

    ENTER_GROUP_START = "enter on_worker_group_start"
    BEFORE_GROUP_START = "before_worker_group_start"
    BEFORE_INIT_TRAIN_CONTEXT = "before_init_train_context"
    AFTER_GROUP_START = "after_worker_group_start"
    LEAVE_GROUP_START = "leave on_worker_group_start"
    AFTER_TRAINING_START = "after_worker_group_training_start"
    AFTER_POLL = "after_worker_group_poll_status"

    ENTER_GROUP_SHUTDOWN = "enter on_worker_group_shutdown"
    BEFORE_GROUP_SHUTDOWN = "before_worker_group_shutdown"
    AFTER_GROUP_SHUTDOWN = "after_worker_group_shutdown"
    LEAVE_GROUP_SHUTDOWN = "leave on_worker_group_shutdown"

    BEFORE_REPLICA_GROUP_SHUTDOWN = "before_replica_group_shutdown"
    BEFORE_INIT_REPLICA_CONTEXT = "before_init_train_context of a replica group"
    AFTER_REPLICA_GROUP_START = "after_replica_group_start"

    BEFORE_GROUP_ABORT = "before_worker_group_abort"
    AFTER_GROUP_ABORT = "after_worker_group_abort"

    ABANDON_BLOCK = "abandon on_*"  # leave the open context manager with an exception
