"""Standbys: fresh interpreters that import a program's libraries ahead, and become its workers.

`recorder` notes what a running worker imports. In a standby's `process`, `importer` imports the
same, and `veil` later hands each library to the program where the program asks for it. `handover`
is how a standby gets its work. The agent's side is `agent.standby`.
"""

SWITCH_VARIABLE = "TRAINSHED_FORK"
# Without an import. Standbys then slow neither a start nor a job that is over at once.
SETTLE_S = 2.0
