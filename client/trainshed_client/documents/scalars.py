"""What kubectl makes of an unquoted YAML scalar.

Its rules are neither YAML 1.1's nor 1.2's, so no Python library has them: `1e-3` is a number and
`y` is true, while `12:30` and dates are text. All then passes through JSON, where 1.0 becomes 1.
"""

import decimal
import math
import re

Scalar = None | bool | int | float | str

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in (
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (None, ("", "~", "null")),
    )
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|[1-9][0-9]{0,19})")
_BARE_OCTAL = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_INT64 = range(-(2**63), 2**63)


def resolve(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if text[0] not in "+-.0123456789" or (text[0] == "." and _STRAY_UNDERSCORE.search(text)):
        return text
    digits = text.replace("_", "")
    for pattern, base in ((_BARE_OCTAL, 8), (_INTEGER, 0)):
        if pattern.fullmatch(digits) and _INT64.start <= int(digits, base) < 2**64:
            return int(digits, base)
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


def through_json(number: int | float) -> int | float:
    """A finite number as the API server stores it: an int64 if it is whole and fits."""
    whole = decimal.Decimal(repr(number))
    fits = whole == whole.to_integral_value() and int(whole) in _INT64
    return int(whole) if fits else float(number)
