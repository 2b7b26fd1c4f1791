"""What a namespace's LimitRanges and quotas demand of requests and limits.

A limit that is demanded and not written is the request, so that a quota is charged what the job
asked for. Only where there is no request either does it have to be guessed.
"""

import contextlib
import dataclasses
import decimal
import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from trainshed_operator.api import names
from trainshed_operator.api.quantity import parse_quantity
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import Manifest

_MI = Decimal(2**20)
# A request and a limit: for each worker, and for any other container.
_GUESSES = {
    "cpu": ((Decimal(1), Decimal(1)), (Decimal("0.05"), Decimal("0.5"))),
    "memory": ((256 * _MI, 2048 * _MI), (64 * _MI, 512 * _MI)),
    "ephemeral-storage": ((256 * _MI, 10240 * _MI), (64 * _MI, 1024 * _MI)),
}

_NAME = f"(?P<name>{'|'.join(_GUESSES)})"
_AMOUNT = r"(?P<amount>\d+(?:\.\d+)?(?:e\d{1,2}|[KMGTPE]i|[numkMGTPE])?)"
_SCOPE = "(?P<scope>Container|Pod)"
# The words of the API server's validation, and of its plug-ins LimitRanger and ResourceQuota.
_ABOVE_DEFAULT = re.compile(f"must be less than or equal to {_NAME} limit of {_AMOUNT}")
_LEAST = re.compile(f"minimum {_NAME} usage per {_SCOPE} is {_AMOUNT}")
_MOST = re.compile(f"maximum {_NAME} usage per {_SCOPE} is {_AMOUNT}")
_RATIO = re.compile(f"{_NAME} max limit to request ratio per {_SCOPE} is {_AMOUNT}")
_UNSET = re.compile(", but no (limit|request) is specified")
_UNSPECIFIED = re.compile(rf"(?:must specify |; )(?P<kind>limits\.|requests\.)?{_NAME} for:")
_EXCEEDED = re.compile(r"exceeded quota: .*, used: (?P<used>\S+), limited: (?P<hard>\S+)")
_QUOTA_OF_LIMITS = re.compile(rf"limits\.{_NAME}={_AMOUNT}")

_Key = tuple[str, str]  # "Container" or "Pod", and a resource


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bounds:
    requested: frozenset[str] = frozenset()  # resources that each container must request
    limited: frozenset[str] = frozenset()
    default: Mapping[str, Decimal] = dataclasses.field(default_factory=dict)  # a default limit
    ratio: Mapping[str, Decimal] = dataclasses.field(default_factory=dict)  # of limit to request
    least: Mapping[_Key, Decimal] = dataclasses.field(default_factory=dict)
    most: Mapping[_Key, Decimal] = dataclasses.field(default_factory=dict)
    share: Mapping[str, Decimal] = dataclasses.field(default_factory=dict)  # of a quota on limits

    def after(self, refusal: str, *, pods: int | None) -> "Bounds":
        requested, limited = set(self.requested), set(self.limited)
        default, ratio, share = dict(self.default), dict(self.ratio), dict(self.share)
        least, most = dict(self.least), dict(self.most)
        for found in _UNSPECIFIED.finditer(refusal):
            (limited if found["kind"] == "limits." else requested).add(found["name"])
        for _, name, amount in _find(_ABOVE_DEFAULT, refusal):
            default[name] = min(amount, default.get(name, amount))
        for found, name, amount in _find(_LEAST, refusal):
            key = found["scope"], name
            least[key] = max(amount, least.get(key, amount))
            requested.add(name)
        for found, name, amount in _find(_MOST, refusal):
            key = found["scope"], name
            most[key] = min(amount, most.get(key, amount))
            limited.add(name)
        for found, name, amount in _find(_RATIO, refusal):
            ratio[name] = min(amount, ratio.get(name, amount))
            if _UNSET.match(refusal, found.end()):
                limited.add(name)
        for name, amount in _shares(refusal, pods):
            share[name] = min(amount, share.get(name, amount))
        return Bounds(
            requested=frozenset(requested),
            limited=frozenset(limited),
            default=default,
            ratio=ratio,
            least=least,
            most=most,
            share=share,
        )

    def meet(self, pod: Manifest, written: Manifest, workers: int) -> None:
        own = {each.get("name"): each for each in template.containers(written)}
        main = template.main_container(pod)
        others = [each for each in template.containers(pod) if each is not main]
        # Init containers that end do not run beside the workers.
        beside = [c for c in others if c in pod["spec"]["containers"] or c.get("restartPolicy")]
        for name, (of_worker, of_other) in _GUESSES.items():
            # An amount that is none is left for the API server to name.
            with contextlib.suppress(ValueError, decimal.DecimalException):
                for each in others:
                    self._fit(each, own.get(each.get("name"), {}), name, of_other, taken=None)
                taken = Decimal(sum(_amount(each, "limits", name) or 0 for each in beside))
                count = workers if main.get("name") == names.TRAINER_CONTAINER else 1
                guess = of_worker[0] * count, of_worker[1] * count
                self._fit(main, own.get(main.get("name"), {}), name, guess, taken=taken)

    def _fit(
        self,
        container: Manifest,
        own: Manifest,
        name: str,
        guess: tuple[Decimal, Decimal],
        taken: Decimal | None,
    ) -> None:
        """The main container gets what the others have not `taken` of the whole pod's bounds."""
        had = request, limit = [_amount(container, kind, name) for kind in ("requests", "limits")]
        own_request, own_limit = (_amount(own, k, name) for k in ("requests", "limits"))
        if own_limit is not None and request is None:
            return  # Kubernetes takes it for the request too
        least = self.least.get(("Container", name), Decimal(0))
        ceilings = [self.most.get(("Container", name))]
        wishes = []
        if taken is not None:
            least = max(least, self.least.get(("Pod", name), least))
            ceilings.append(_less(self.most.get(("Pod", name)), taken))
            wishes.append(_less(self.share.get(name), taken))
        ceiling = min(filter(None, ceilings), default=Decimal("Infinity"))

        if request is None and name not in self.requested | self.limited:
            return
        wanted = limit or request or guess[1]
        if own_request is None or request is None:
            request = min(guess[0] if request is None else request, ceiling)
        if own_limit is None:
            request = max(request, least)
            is_above_default = request > self.default.get(name, request)
            if limit or is_above_default or name in self.limited or name in self.ratio:
                wishes.append(request * self.ratio.get(name, 0))
                limit = max(request, min(wanted, ceiling, *filter(None, wishes)))
        else:
            request = max(request, min(least, own_limit))
        for kind, before, amount in zip(("requests", "limits"), had, (request, limit), strict=True):
            if amount is not None and amount != before:
                template.mapping(container, "resources", kind)[name] = _format(name, amount)


def _find(pattern: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], str, Decimal]]:
    return (
        (found, found["name"], parse_quantity(found["amount"])) for found in pattern.finditer(text)
    )


def _shares(refusal: str, pods: int | None) -> Iterator[tuple[str, Decimal]]:
    """Guessed limits leave half of a quota to the storage pod and to other jobs."""
    if exceeded := _EXCEEDED.search(refusal):
        used = {name: amount for _, name, amount in _find(_QUOTA_OF_LIMITS, exceeded["used"])}
        for _, name, hard in _find(_QUOTA_OF_LIMITS, exceeded["hard"]):
            yield name, hard / 2 / pods if pods else min(hard / 2, hard - used.get(name, 0))


def _less(amount: Decimal | None, taken: Decimal) -> Decimal | None:
    return amount - taken if amount is not None and amount > taken else None


def _amount(container: Manifest, kind: str, name: str) -> Decimal | None:
    text = template.peek(container, "resources", kind).get(name)
    return None if text is None else parse_quantity(text)


def _format(name: str, amount: Decimal) -> str:
    if name == "cpu":
        return f"{math.floor(amount * 1000)}m"
    return f"{amount // _MI}Mi" if amount % _MI == 0 else str(math.floor(amount))
