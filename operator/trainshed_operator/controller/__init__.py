"""Ray Train's controller as a pure state machine: no I/O, and the time is passed in.

`machine.step` is the way in. It moves the status on by at most one change of state, with the rules
in `phases`. `plan` and `orders` then derive from the new status what must be done, and `deferrable`
says which writes can wait.

Each sub-package imports only those after it: `phases`, `status` or `scaling`, `failures`, `run`,
`core`, `admission`.
"""
