"""Tells credentials from the rest of a text or of an environment. Pure.

The same words name harmless things in training code (`eos_token`, `sort_key`), so a name alone
decides only for a variable. In a text it needs a value that looks the part.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator

ALLOW_MARK = "pragma: allowlist secret"  # detect-secrets' mark for a line that only looks like one

_ALLOWED = re.compile(rf"{ALLOW_MARK}|gitleaks:allow")
_ISSUED = {
    "a Hugging Face token": r"(?:hf|api_org)_(?:oauth_)?(?!(?:[A-Z][a-z]{2,})+\b)[A-Za-z0-9]{30,}",
    "a Weights & Biases key": r"wandb_v1_\w{30,}|wandb[ .]login\W.{0,40}?\b[0-9a-f]{40}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an AWS access key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Google key": r"AIza[\w-]{35}|ya29\.[\w.-]{30,}|GOCSPX-[\w-]{20,}",
    "an Azure key": r"(?:Account|SharedAccess)Key=[A-Za-z0-9+/]{40,}",
    "a Slack token": r"xox[abeprs]-\d[\w-]{20,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    "an API key": r"(?:sk|nvapi|pypi)-(?=[\w-]{0,60}[A-Za-z0-9]{20})[\w-]{32,}"
    r"|(?:npm|gsk|sk_live)_[A-Za-z0-9]{24,}|dapi[0-9a-f]{32}|dckr_pat_[\w-]{20,}",
    "a signed token": r"eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{20,}",
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----[\s\"']+"
    r"(?:[A-Za-z0-9+/]{40}|[A-Z][\w-]+: )|PuTTY-User-Key-File-\d: \w|AGE-SECRET-KEY-1\w{50}",
}
# Each one's group is what may be a mere stand-in, as in https://user:$PASSWORD@host.
_EMBEDDED = {
    "a URL with a password": r"://[^\s/:@\"']{0,200}:(?!\d+/)([^\s@\"']{3,200})@(?!sha256:)[\w\[]",
    "a Weights & Biases key": r"wandb[\s\S]{0,200}?\bkey\W{1,4}([0-9a-f]{40})\b",
    "a signed URL": r"[?&](?:sig|X-(?:Amz|Goog)-Signature)=([\w%+/=]{30,})",
    "an Authorization header": r"(?:Bearer|Basic) (?=[\w.+/-]{0,40}\d)([\w.+/=-]{20,})",
    "a password": r"machine\s+\S{1,200}\s+login\s+\S{1,200}\s+password\s+(\S+)",
    "a Kaggle key": r"\"username\":\s*\"[^\"]{1,99}\",\s*\"key\":\s*\"(\w{32})\"",
}
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})
    (?: :[ ]?(?:str|Optional\[str\]|str[ ]\|[ ]None)[ ]?=
      | ["']?\]?[ \t]*(?:[:=]>?|>)             # key: value, env["KEY"] = value, <key>value
      | ["']?\s+value:                         # an EnvVar
      | ["'],[^()]{0,200}?\bdefault=           # add_argument("--key", default=value)
      | (?P<loose>["'],|[ ])                   # get("KEY", value), --key value
    )
    (?=(?:(?:[ ]\()?\s{0,80}(?P<quote>["'])
        | [ \t]*(?![#?+`]|--))                 # no comment, ${KEY:?error}, command or flag
       (?P<value>(?(quote)[^\s"']|[^\s"',;<]){6,2000})(?(quote)["']))""",
    re.VERBOSE,
)
_STAND_IN = re.compile(
    r"(?i)^[$%<\[({~/!*&]|^\.\.?/|[{(]|\$[A-Z_]{3}|x{5}|\*{3}|\.{3}|0{12}|your|change.?(me|this)"
    r"|placeholder|dummy|redacted|replace.?me|^(none|null|true|false|string|required|optional)$"
    r"|^(default|enabled|disabled|unused|anonymous)$"
)
_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
_PASSWORDS = {"password", "passwd", "passphrase", "pgpassword", "sshpass"}
_SECRETS = {"secret", "apikey", "credential", "credentials", "creds", "authtoken"}
_AMBIGUOUS = {"token", "key", "pass", "pwd", "pat", "auth"}
_KEY_KINDS = {
    "api",
    "access",
    "secret",
    "private",
    "account",
    "auth",
    "license",
    "master",
    "wandb",
    "hf",
}
# Before `token`, `key` or `pass`, these make it a tokenizer's, a dictionary's or a model's.
_HARMLESS_KINDS = {
    *("bos", "eos", "pad", "unk", "sep", "cls", "mask", "eot", "eod", "start", "end", "stop"),
    *("special", "image", "prompt", "instance", "class", "placeholder", "initializer", "per"),
    *("sort", "metric", "cache", "text", "label", "input", "output", "target", "data", "public"),
    *("forward", "backward", "first", "second", "last", "single", "max", "min", "num"),
}
_POINTERS = {"name", "file", "path", "dir", "ref", "env", "var", "type", "hash", "url", "arn"}
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none"}


@dataclasses.dataclass(frozen=True)
class Finding:
    """It holds nothing of the credential itself, so it can be shown."""

    what: str
    line: int

    def __str__(self) -> str:
        return f"{self.what} on line {self.line}"


def find(text: str, *, is_code: bool = False) -> Finding | None:
    """In code, a value without quotes is an expression."""
    lines = re.split(r"\r\n?|\n", text)
    # A notebook or a JSON string holds its text with these escaped.
    plain = re.sub(r"\\[nrt]", " ", "\n".join(lines)).replace('\\"', '"')
    for what, offset in itertools.chain(_issued(plain), _embedded(plain), _set(plain, is_code)):
        number = plain.count("\n", 0, offset)
        if not _ALLOWED.search(lines[number]):
            return Finding(what, number + 1)
    return None


def issued_token(text: str) -> str | None:
    """What kind the text holds of those whose form leaves no doubt."""
    return next((what for what, _ in _issued(text)), None)


def is_secret_variable(name: str, value: str) -> bool:
    if value.lower() in _SWITCHES:
        return False
    if find(f"{name}={value}") or is_random(value):
        return True
    words = _words(name)
    if words[-1] in _PASSWORDS:
        return True
    is_path = re.fullmatch(r"[~.]{0,2}(/[\w.-]+)+", value) and not _has_entropy(value)
    return is_secret_name(name) and not is_path


def is_secret_name(name: str) -> bool:
    *before, last = _words(name)
    if last in _AMBIGUOUS:
        return not _HARMLESS_KINDS.intersection(before[-1:])
    return last not in _POINTERS and bool((_PASSWORDS | _SECRETS).intersection([*before, last]))


def is_random(word: str) -> bool:
    """Whether it is a key by its looks alone. A hash has one case, and a name has few changes."""
    if not re.fullmatch(r"[\w+/=-]{24,512}", word, re.ASCII):
        return False
    has_all = all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", r"\d"))
    return has_all and _is_jumbled(word) and len(re.findall("[_/-]", word)) < 4


def _is_jumbled(word: str) -> bool:
    return len(re.findall(rf"{_WORD}|\d+", word)) > 0.33 * len(word)


def _issued(text: str) -> Iterator[tuple[str, int]]:
    for what, pattern in _ISSUED.items():
        for found in re.finditer(rf"(?<![A-Za-z0-9+])(?:{pattern})", text):
            if not re.search(r"(?i)x{8}|your", found[0]):
                yield what, found.start()


def _embedded(text: str) -> Iterator[tuple[str, int]]:
    for what, pattern in _EMBEDDED.items():
        for found in re.finditer(pattern, text):
            if not _is_stand_in(found[1]):
                yield what, found.start(1)


def _set(text: str, is_code: bool) -> Iterator[tuple[str, int]]:
    """Settings whose name and value together make a credential."""
    for found in _SETTING.finditer(text):
        name, value = found["name"], found["value"][:100]
        if not re.search("(?i)pass|secret|cred|token|key|pwd|pat|auth", name):
            continue
        is_flag = name.startswith("--")
        if (is_code and not (found["quote"] or is_flag)) or _is_stand_in(value):
            continue
        if found["loose"] and not (is_flag or name.isupper()):
            continue
        is_config = not (is_code or found["loose"] or _is_prose(found))
        if _is_credential(_words(name), value, is_config=is_config):
            yield f"a value for {name[-40:]}", found.start("value")


def _is_prose(setting: re.Match[str]) -> bool:
    """Whether its colon stands in a sentence, a comment or a string, where any word may follow."""
    before = setting.string[max(0, setting.start() - 2) : setting.start()]
    return setting[0] == f"{setting['name']}:" and bool(re.search(r"""([\w#] |["'])\Z""", before))


def _is_credential(words: list[str], value: str, *, is_config: bool) -> bool:
    *before, last = words
    kinds, has_digit = set(before[-1:]), re.search(r"\d", value)
    if last in _POINTERS or last == "id" or re.fullmatch(r"[-+\d.e]+\W*", value) or "://" in value:
        return False
    if last in _PASSWORDS:
        return is_config or bool(has_digit)
    if last == "key" and not kinds & _KEY_KINDS:  # mostly a dictionary's, or a cache's
        return not kinds & _HARMLESS_KINDS and is_random(value)
    if last in _SECRETS or (last in ("key", "token") and kinds & _KEY_KINDS):
        may_name_one = "." in value or (not has_digit and re.search("[_-]", value))
        return _has_entropy(value) or (is_config and not may_name_one)
    is_named = (_PASSWORDS | _SECRETS | _AMBIGUOUS - {"key"}).intersection(words)
    return bool(is_named) and not kinds & _HARMLESS_KINDS and _has_entropy(value)


def _has_entropy(value: str) -> bool:
    """Whether its characters are mixed as in no word or number."""
    parts = re.findall(r"[A-Za-z0-9]{8,}", value)
    changes = sum(len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", part)) for part in parts)
    is_jumbled = any(len(part) >= 20 and _is_jumbled(part) for part in parts)
    is_long = any(len(part) >= 28 and not part.isdigit() for part in parts)
    return (len(value) >= 16 and changes >= 3) or is_jumbled or is_long or is_random(value)


def _is_stand_in(value: str) -> bool:
    """Such as ${TOKEN}, <your key>, a path, or the name of a setting."""
    term = "(pass(wo?r?d)?|pwd|secret|token|key)"
    is_name = re.fullmatch(
        rf"(?i:(my)?[_-]?(api[_-]?)?{term})|[A-Z_-]*{term.upper()}[A-Z_]*", value
    )
    return bool(is_name or _STAND_IN.search(value)) and not is_random(value)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(_WORD, name)] or [""]
