import socket

import pytest

from tests.support.receiver import SILENCE, receiving
from tests.unit.operator.controller.world import started
from trainshed_operator.api.status import State
from trainshed_operator.callbacks import plugins, webhook
from trainshed_operator.callbacks.views import TrainRunContext


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(webhook, "PAUSES_S", (0, 0))
    monkeypatch.setenv("no_proxy", "*")
    with receiving() as receiver:
        monkeypatch.setenv(webhook.URL_VARIABLE, f"http://{receiver.address}/s3cret\n")
        yield receiver


def tell_of_a_failure(previous=State.SHUTTING_DOWN):
    world = started()
    world.train(10, saved=10)
    world.fail(1, summary="raised ValueError: <!channel>")
    state = world.settle().state
    webhook.Webhook(TrainRunContext(world.job)).after_controller_state_update(previous, state)
    return world.job


def test_it_posts_the_end_once_with_a_key_and_a_token(server, monkeypatch):
    monkeypatch.setenv(webhook.TOKEN_VARIABLE, "t0ken")
    job = tell_of_a_failure()
    tell_of_a_failure(previous=State.ERRORED)
    (post,) = server.posts
    assert (post.path, post.headers["Authorization"]) == ("/s3cret", "Bearer t0ken")
    assert post.headers["Idempotency-Key"] == post.body["id"] == job.uid
    assert (post.body["state"], post.body["goodput"]) == ("Errored", 1)
    assert post.body["lastFailure"]["rank"] == 1
    assert "<!channel>" in post.body["message"]
    assert "&lt;!channel&gt;" in post.body["text"]


@pytest.mark.parametrize(
    ("answers", "posts", "logged"),
    [
        ([503, 429], 3, None),
        ([500] * 9, 3, "it answered 500, at the last of 3 tries"),
        ([404], 1, "it answered 404"),
        ([302], 1, "it answered 302"),
    ],
)
def test_only_what_may_pass_is_retried(server, caplog, answers, posts, logged):
    server.answers = list(answers)
    tell_of_a_failure()
    assert len(server.posts) == posts
    assert [line.partition("not told: ")[2] for line in caplog.messages] == [logged] * bool(logged)


def test_a_server_that_never_answers_is_given_up(server, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.1)
    server.answers = [SILENCE] * 3
    tell_of_a_failure()
    assert "TimeoutError" in caplog.text


def test_a_dead_server_is_logged_without_its_url(server, caplog, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setenv(webhook.URL_VARIABLE, f"http://127.0.0.1:{port}/s3cret")
        tell_of_a_failure()
    assert "ClientConnectorError" in caplog.text
    assert not any(part in caplog.text for part in ("s3cret", "127.0.0.1"))


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [
        ("", "", "set TRAINSHED_WEBHOOK_URL"),
        ("example.com/s3cret", "", "is not an http"),
        ("https://example.com:s3cret/", "", "is not an http"),
        ("https://example.com/", "s3cret\nmore", "one line"),
        ("https://me:s3cret@example.com/", "s3cret", "either"),
    ],
)
def test_bad_settings_stop_the_operator_and_are_not_quoted(monkeypatch, url, token, words):
    monkeypatch.setenv(webhook.URL_VARIABLE, url)
    monkeypatch.setenv(webhook.TOKEN_VARIABLE, token)
    with pytest.raises(plugins.PluginError, match=words) as raised:
        plugins.load(["webhook"])
    assert "s3cret" not in str(raised.value)
