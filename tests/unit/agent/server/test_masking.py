import json
import random
import string

import pytest

from trainshed.agent.server.masking import Mask
from trainshed.protocol.messages import AgentState, CheckpointSummary, Progress
from trainshed.runtime import failures
from trainshed.training import summaries

TOKEN = "hf_CANARYq8Zr4LmP0xWv7KtY2bN5"
PEM = "-----BEGIN KEY-----\nCANARYMIIEvQIBADANBgkqhkiG\nCANARY9w0BAQEFAASCBKcwggSj\n"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"bad token {TOKEN}!", "bad token ***!"),
        (f"{TOKEN}{TOKEN} hunter2", "*** ***"),
        (f"{TOKEN[:15]}...", "***..."),
        (f"...{TOKEN[-15:]}", "...***"),
        (repr(PEM), "'***\\n***\\n***\\n'"),
        ("true on port 5432", "true on port 5432"),
        ("s3://id:other@bucket", "s3://bucket"),
    ],
)
def test_secrets_are_masked_even_when_cut_or_quoted(text, masked):
    assert Mask([TOKEN, PEM, "hunter2\n", "true", "5432"]).text(text) == masked


def test_a_return_value_stays_json():
    value = {TOKEN: [f'"{TOKEN}"', 'https://h/k?sig=a\\"', 1.5]}
    state = Mask([TOKEN]).state(AgentState(progress=Progress(return_value=json.dumps(value))))
    assert json.loads(state.progress.return_value) == {"***": ['"***"', 'https://h/k"', 1.5]}


def test_a_path_keeps_what_the_spec_shows_anyway():
    mask = Mask(["my-bucket", TOKEN], "s3://id:key@my-bucket/run")
    state = mask.state(AgentState(progress=Progress(run_path=f"s3://my-bucket/run/{TOKEN}")))
    assert state.progress.run_path == "s3://my-bucket/run/***"


def test_a_url_loses_its_password_before_a_cut_can_hide_it():
    url = f"s3://id:{'CANARY' * 200}@bucket"
    failure = failures.from_exception(OSError(url), 0, 0)
    assert (failure.summary, failure.detail) == (
        "raised OSError: s3://bucket",
        "OSError: s3://bucket",
    )
    assert summaries.of_metrics({"source": url}) == {"source": "s3://bucket"}


def masked_progress(secrets, spec="", **fields):
    return Mask(secrets, "/runs/job", spec).state(AgentState(progress=Progress(**fields))).progress


SETTINGS = [
    *("100000", "training", "checkpoint", "000003", "0.0001", "us-east-1", "1000000000000"),
    "checkpoint_000003",
    "optimizer:\n  learning_rate: 0.33333333333333\n  log: validation_loss\n",
]


def test_settings_in_a_secret_mangle_no_number_name_or_path():
    metrics = {
        "step": "100000",
        "tokens": "1000000000000",
        "training_loss": "0.3333333333333333",
        "training/learning_rate": "0.0001",
        "validation_loss": "1.100000e-05",
        "latency/us-east-1": "[100000, -inf]",
    }
    fields = {
        "metrics": metrics,
        "run_path": "/other/training",
        "checkpoint": CheckpointSummary(path="/runs/job/checkpoint_000003", metrics=metrics),
        "best_checkpoint": CheckpointSummary(path="/runs/job/training-100000", metrics=metrics),
        "resumed_from": "/runs/job/workdir/out/checkpoint-100000",
        "return_value": json.dumps({"training": [{"training_steps": 100000}]}),
    }
    assert masked_progress(SETTINGS, **fields) == Progress(**fields)


def test_a_word_is_spared_as_a_value_only_if_the_spec_shows_it():
    secrets = ["training", "swordfish", "resnet50", "bert-base-uncased", TOKEN]
    spec = f"report(phase='training', resnet50_loss=1, model='bert-base-uncased', a='{TOKEN}')"
    shown = {"phase": "training", "resnet50_loss": "1", "bert-base-uncased": "bert-base-uncased"}
    metrics = shown | {"password": "swordfish", "token": TOKEN}
    masked = masked_progress(secrets, spec, metrics=metrics, warning="no training")
    assert masked.metrics == shown | {"password": "***", "token": "***"}
    assert masked.warning == "no ***"


def random_tokens():
    draw = random.Random(0)
    alphabets = [string.ascii_letters + string.digits + "-_", "0123456789abcdef", "123456789"]
    for alphabet in [*alphabets, string.ascii_lowercase]:
        yield from ("".join(draw.choices(alphabet, k=draw.randint(16, 90))) for _ in range(100))


def test_a_real_secret_is_masked_in_every_field_even_when_cut():
    phrases = ["hunter2", "Tr0ub4dor&3", "my-secret-word", "correct-horse-battery-" * 4]
    for secret in [TOKEN, *phrases, *random_tokens()]:
        metrics = summaries.of_metrics({f"key/{secret}": 1, f"{'k' * 45}/{secret}": secret})
        masked = masked_progress(
            [*SETTINGS, secret],
            metrics=metrics,
            checkpoint=CheckpointSummary(path=f"/runs/job/checkpoint_{secret}", metrics=metrics),
            return_value=json.dumps({secret: secret}),
        )
        assert secret[:12] not in repr(masked)
