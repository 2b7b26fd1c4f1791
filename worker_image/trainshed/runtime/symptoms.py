"""The errors of torch, gloo and NCCL that only say that something is wrong with another rank."""

import re

_FLAGS = re.VERBOSE | re.IGNORECASE | re.DOTALL

# Each needs a word of torch's own: a bare "Connection reset by peer" may be the user's database.
PEER_GONE = re.compile(
    r"""
      gloo\b.*( Connection\ (closed|reset)\ by\ peer | Connection\ refused | Broken\ pipe
              | Socket\ (unexpectedly\ )?closed | Read\ error )
    | Dist(Network|Store)Error:.*( Connection\ (reset|refused) | Broken\ pipe
                                 | Failed\ to\ (recv|send) | failed\ to\ connect )
    | Did\ the\ remote\ server\ shutdown\ or\ crash
    | nccl.*( remote\ process\ exit | Connection\ (closed|reset)\ by\ (remote\ )?peer )
    | ncclRemoteError
    | NCCL\ communicator\ was\ aborted
    | trainshed\.errors\.PeerLostError
    """,
    _FLAGS,
)
TIMED_OUT = re.compile(
    r"""
    # NCCL's watchdog, and the monitor that watches the watchdog.
      Watchdog\ caught\ collective\ operation\ timeout
    | ProcessGroupNCCL's\ watchdog\ got\ stuck
    | after\ attempting\ to\ dump\ debug\ info,\ due\ to\ (collective\ timeout|ProcessGroupNCCL)
    | Received\ a\ dump\ signal | NCCL\ timeout\ in
    # gloo.
    | Timed\ out\ waiting\ \d+ms\ for\ (send|recv)\ operation
    | Application\ timeout\ caused\ pair\ closure
    | gloo\b.*( (Connect|Read|Write)\ timeout | timed\ out\ connecting | Operation\ timed\ out )
    | (failed\ to\ pass|timed\ out\ in|successfully\ reached)\ monitoredBarrier
    # The store.
    | (wait|barrier)\ timeout\ after\ \d+ms,\ key
    | Timed\ out\ after\ \d+\ seconds\ waiting\ for\ clients
    | Timed\ out\ initializing\ process\ group\ in\ store\ based\ barrier
    | The\ client\ socket\ has\ timed\ out\ after
    | Dist(Network|Store)Error:.*( Socket\ Timeout | Wait\ timeout | Timeout\ waiting\ for\ key )
    """,
    _FLAGS,
)


def is_symptom(text: str) -> bool:
    return bool(PEER_GONE.search(text) or TIMED_OUT.search(text))
