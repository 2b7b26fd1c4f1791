from trainshed.agent.server.handshakes import PendingHandshakes


def test_at_the_limit_the_busiest_address_loses_its_oldest_handshake():
    handshakes, dropped = PendingHandshakes(3), []
    for name in ("peer-1", "stranger-1", "stranger-2", "stranger-3", "operator-1"):
        handshakes.enter(name.partition("-")[0], lambda name=name: dropped.append(name))
    assert dropped == ["stranger-1", "stranger-2"]
