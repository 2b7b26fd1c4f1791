"""Sets up a Python that a shell script or a program starts, where no runner of ours can."""

from trainshed.worker import exits, patches, pulse


def enter() -> None:
    patches.install()
    exits.watch()
    pulse.log_stacks_on_signal()
