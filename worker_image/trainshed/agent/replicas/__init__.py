"""Replica groups. Each group has a collective server, ranks and attempts of its own.

What the groups share runs in the `coordinator`, in the one agent that the operator names: torchft's
`lighthouse`, and the `election` of the group that commits checkpoints. Workers reach both through
their own agent's `gateway`, so their address stays right when the operator names another.
"""
