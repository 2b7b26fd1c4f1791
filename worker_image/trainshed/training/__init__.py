"""The training API behind `trainshed.report`: one `Session` in each worker.

Every rank uploads its own files (`upload`). Rank 0 is also the `committer`, which commits reports
in their order, and runs `validation` and the hooks that Ray runs in its controller. The calling
threads meet in collectives; background threads never do, and use `ipc.rpc` instead.
"""
