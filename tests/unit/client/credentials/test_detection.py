"""What holds a credential and what only speaks of one. Every token here is made up on the spot."""

import codecs
import json
import random
import string

import pytest

from tests.unit.client.packing.test_packing import project, write
from trainshed_client import packing
from trainshed_client.credentials import detection
from trainshed_client.errors import ManifestError

__all__ = ["project"]

CHANCE = random.Random(0)


def drawn(length, alphabet=string.ascii_letters + string.digits):
    return "".join(CHANCE.choices(alphabet, k=length))


HF, HEX, KEY = "hf_" + drawn(34, string.ascii_letters), drawn(40, "0123456789abcdef"), drawn(40)
NAMED = [
    *("credentials", "secrets.yaml", ".hf_token", "wandb.key", ".env-prod", "rclone.conf"),
    *(".env_local", "conf/prod-secrets.yml", "Credentials.JSON", "client_secret_12.json", "token"),
    *("hf_token.txt", "api_key.txt", "secrets.dev.toml", "tls.p12", "db_password"),
]
HOLDING = {
    "notes.md": f"My token:\n{HF}\n",
    "aws.ini": f"[default]\naws_secret_access_key = {KEY}\n",
    "keys.csv": f"Access key ID,Secret access key\nAKIA{drawn(16, string.ascii_uppercase)},{KEY}\n",
    "logger.yaml": f"wandb:\n  api_key: {HEX}\n",
    "db.yaml": "host: db\npassword: correcthorse\n",
    "app.toml": 'api_key = "supersecret"\n',
    "remote.conf": f"[box]\ntype = sftp\npass = {KEY}\n",
    "docker.json": json.dumps({"auths": {"r": {"auth": KEY}}}, indent=1),
    "k.json": json.dumps({"username": "me", "key": HEX[:32]}),
    "urls.txt": "postgres://me:s3cr3t@db/runs\n",
    "signed.txt": f"https://bucket.example/a?X-Amz-Signature={HEX}\n",
    "setup.sh": f"export WANDB_API_KEY={HEX}\n",
    "login.sh": f"wandb login --relogin {HEX}\n",
    "flags.sh": f"tool --api-key {HEX}\n",
    "Dockerfile": f"FROM a\nENV COMET_API_KEY {KEY[:25]}\n",
    "pod.yaml": f"env:\n- name: WANDB_API_KEY\n  value: {HEX}\n",
    "site.xml": f"<password>{KEY[:12]}</password>\n",
    "machines": f"machine api.example\n  login user\n  password {HEX}\n",
    "wandb.txt": f"{HEX}\n",
    "blob": f"{KEY}\n",
    "token.yaml": "kind: Secret\ndata: {a: Yg==}\n",
    "upload.py": f"login(token={HF!r})\n",
    "assign.py": f'import os\nos.environ["WANDB_API_KEY"] = "{HEX}"\n',
    "default.py": f'key = os.getenv("WANDB_API_KEY", "{HEX}")\n',
    "call.py": f'wandb.login(key="{HEX}")\n',
    "wrapped.py": f'wandb.login(\n    key="{HEX}",\n)\n',
    "nested.yaml": f"wandb:\n  project: bert\n  key: {HEX}\n",
    "flag.py": f'parser.add_argument("--api-key", type=str, default="{HEX}")\n',
    "optional.py": f'api_key: Optional[str] = "{HEX}"\n',
    "union.py": f'api_key: str | None = "{HEX}"\n',
    "long.py": f'API_KEY = (\n    "{HEX}"\n)\n',
    "fallback.sh": f'export WANDB_API_KEY="${{WANDB_API_KEY:-{HEX}}}"\n',
    "comment.sh": f"# my api_key: {HEX}\n",
    "old.ipynb": json.dumps({"cells": [{"source": ["x = 1\n", f'api_key = "{HEX}"\n']}]}),
}
ORDINARY = {
    "secrets.py": 'import os\nTOKEN = os.environ["HF_TOKEN"]\npassword = settings.password2\n',
    "credentials.py": 'def get(api_key: str = None, password="password"): ...\n',
    "train.py": f'login(token=args.hf_token)\nload(revision="{HEX}", cache_key="{HEX}")\n',
    "tokenizer.json": json.dumps({"vocab": {"password": 120786, "secret": 3595, "token": 19204}}),
    "tokenizer_config.json": json.dumps({"eos_token": "<|endoftext|>", "token": "extra_id_10"}),
    "special_tokens_map.json": json.dumps({"pad_token": "<|reserved_special_token_250|>"}),
    "vocab.json": json.dumps({"users": 5198, "clusters": 12906, "Ġpassword": 920614}),
    "tokens.txt": "a\nb\n",
    "eos_token.txt": "</s>\n",
    "config.yaml": "eos_token: </s>\nmax_tokens: 1000000\napi_key: ${oc.env:KEY}\npassword: null\n"
    "token_file: /run/token\nsecretName: hub-2024\nmetric_key: loss_top5\npassword:\n  a: b\n",
    "run.sh": 'export HF_TOKEN="$1"\ngit clone https://me:${TOKEN}@host/a\nx --token $HF_TOKEN\n',
    "README.md": f"export HF_TOKEN=hf_{'x' * 34}\napi_key: <your key>\nhttp://host:8080/@me\n",
    "requirements.txt": f"a @ git+ssh://git@host/a@{HEX}\nb==1 --hash=sha256:{HEX}\n",
    "REVISION": f"{HEX}\n",
    "model.txt": "meta-llama/Llama-3-8B-Instruct-v2\n",
    ".env.example": "HF_TOKEN=\nWANDB_API_KEY=your-key-here\n",
    "secrets.example.yaml": "password: changeme\n",
    "checks.sh": ': "${WANDB_API_KEY:?Please set it}" ${HF_TOKEN:?missing} ${API_KEY:+--push}\n'
    'export HF_TOKEN=`printenv A`\necho "WANDB_API_KEY: configured"\n# password: prompted\n',
    "image.sh": f"srun --container-image docker://pytorch:2.1@sha256:{HEX}\n",
    "input.txt": "And this shall be my secret: therefore, go.\nHis credentials: several letters.\n",
    "mails.jsonl": json.dumps({"text": "Reset your password: please click here"}),
    "hub.yaml": "credentials: default\nuse_credentials: disabled\npassword: #optional\n",
    "models.py": "from a import B as hf_LlamaForSequenceClassification\n",
    "pinned.py": f'wandb.login()\nload(revision="{HEX}", cache_key="{HEX}")\n',
    "tokenizer_revision.txt": f"{HEX}\n",
    "fixture.py": f"TOKEN = {HF!r}  # pragma: allowlist secret\n",
}


def test_credentials_are_left_out_by_name_and_the_rest_stays(project):
    write(project, dict.fromkeys(NAMED, "a") | ORDINARY)
    assert packing.pack(project, "python train.py").files == ORDINARY


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["plain", "windows", "cr", "utf-16"],
)
@pytest.mark.parametrize("name", HOLDING)
def test_credentials_are_left_out_by_content_and_named_but_not_shown(project, name, saved):
    write(project, {name: saved(HOLDING[name]), "train.py": ""})
    packed = packing.pack(project, "python train.py")
    assert [*packed.files] == ["train.py"]
    (said,) = packed.left_out
    assert said.startswith(f"Left out {name}")
    assert not any(secret[3:11] in said for secret in (HF, HEX, KEY))


@pytest.mark.parametrize(
    ("program", "holder"),
    [
        ("python lib/hub.py", "lib/hub.py"),
        ("bash run.sh", "lib/hub.py"),
        ("train:main", "lib/__init__.py"),
        ("python train.py --config conf/big.yaml", "conf/big.yaml"),
        ("python sweep.py", "conf/big.yaml"),
    ],
)
def test_a_file_that_the_program_needs_is_refused_with_the_remedy(project, program, holder):
    sources = {"run.sh": "python train.py", "train.py": "from lib import hub"}
    sources["sweep.py"] = '@hydra.main(config_name="big")'
    write(project, sources | {holder: f"\r\ntoken = '{HF}'"})
    with pytest.raises(ManifestError, match=r"a Hugging Face token on line 2.*-e NAME") as refusal:
        packing.pack(project, program)
    assert str(refusal.value).startswith(holder)
    assert HF not in str(refusal.value)
    assert packing.pack(project, "python other.py").files == sources


def test_keys_that_are_drawn_at_random_are_found():
    for _ in range(200):
        for key in (drawn(40, "0123456789abcdef"), drawn(40), drawn(32)):
            assert detection.find(f'SERVICE_TOKEN = "{key}"', is_code=True), key


@pytest.mark.parametrize(
    "given",
    [
        *("HF_TOKEN=abc", "WANDB_API_KEY=abc", "AWS_SECRET_ACCESS_KEY=a/b", "PGPASSWORD=123456"),
        *("DB_PASS=a b", "MY_SECRET=training", "OPENAI_KEY=a", "apiKey=a", "GITHUB_PAT=a"),
        *(f"HUB={HF}", f"X={KEY}", "DATABASE_URL=postgres://me:s3cr3t@db", f"HF_TOKEN_2={HEX}"),
        f"AWS_SECRET_ACCESS_KEY=/{KEY}",
    ],
)
def test_a_variable_is_secret_by_its_name_or_its_value(given):
    assert detection.is_secret_variable(*given.split("=", 1))


@pytest.mark.parametrize(
    "given",
    [
        *("TOKENIZERS_PARALLELISM=false", "MAX_TOKENS=100000", "EOS_TOKEN=</s>", "SORT_KEY=loss"),
        *("HF_TOKEN=", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "HF_TOKEN_PATH=/a", "SECRET_NAME=hub"),
        *("GOOGLE_APPLICATION_CREDENTIALS=/keys/a.json", f"COMMIT={HEX}", "TOKEN_BUDGET=5000"),
        *("MODEL=meta-llama/Llama-3-8B-Instruct", "MODEL=Qwen/Qwen2-VL-7B-Instruct-GPTQ-Int4"),
        "PWD=/home/me",
    ],
)
def test_a_setting_is_no_secret(given):
    assert not detection.is_secret_variable(*given.split("=", 1))
