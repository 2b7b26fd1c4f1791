"""The adapter to the Trainer of Transformers."""


def install() -> None:
    pass
