"""Starts workers by forking a template process that has already imported torch or Ray.

The template holds only what the program would import before doing anything else, so that importing
it earlier changes nothing. `source` and `import_scan` work that out from the program's text, and
`guard` checks in the worker what text cannot show. `template` is the process, and the agent's side
is in `agent.launch`.
"""
