"""Starts workers by forking a template process that has already imported torch or Ray.

The template holds only what the program would import before doing anything else, so that importing
it earlier changes nothing. `source` and `plan` work that out from the program's text, and `guard`
checks in the worker what text cannot show. `forker` and `blanks` run in the agent, and `template`
is the process.
"""
