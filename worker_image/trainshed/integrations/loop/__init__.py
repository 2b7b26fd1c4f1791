"""`trainshed.State`: the adapter to a plain torch loop, which the program calls by itself.

- `state` is the API, and `run` is one of its loops, with `feeds` for data and `cadence` for saves.
- `updates` follows the optimizers, and `figures` holds what is logged.
- `named` reads and restores what the program has named, with `sharded` for what DCP saves.
- `files` is the format of a checkpoint, and `store` chooses, writes and removes checkpoints.
- `rescue` joins a loop to `resuming.rescue`, and `leaving` tells a `break` from an exception.
"""
