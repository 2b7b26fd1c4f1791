from tests.unit.checkpoints.conftest import offline, s3_server

__all__ = ["offline", "s3_server"]
