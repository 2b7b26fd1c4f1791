"""One loop's checkpoints. Every rank calls the same methods, in the same order."""

import importlib
import os
import pathlib
import pickle
import re
import shutil
import sys
import threading
from typing import Any

import torch

from trainshed import errors
from trainshed.integrations.loop import files
from trainshed.integrations.loop.files import Manifest, Place
from trainshed.integrations.loop.identity import claims, sites
from trainshed.integrations.loop.named import Named, is_stateful
from trainshed.ipc import steps
from trainshed.resuming import details, records
from trainshed.resuming.call import Call
from trainshed.resuming.world import World
from trainshed.runtime import attempt_config, background

_NAME = re.compile(r"step-(\d+)(?:\.(\d+))?")

_begun: dict[str, dict[int, claims.Loop]] = {}  # in this process, by directory and number


class Store:
    def __init__(
        self,
        directory: str,
        keep: int | None,
        named: Named,
        site: sites.Site,
        limits: list[int | None],
        loader: object,
    ) -> None:
        self.world = _world(named.gpu())
        self.latest: str | None = None
        self.call: Call | None = None  # in a job
        self._keep = keep
        begun = _begun.setdefault(directory, {})

        def identify() -> tuple[int, claims.Loop] | Exception:
            loaders = [loader, *named.of_type(torch.utils.data.DataLoader).values()]
            loop = claims.Loop(
                site=site,
                values=named.beginning(),
                data=sites.checksum([details.of_data(one) for one in loaders]),
                seed=torch.initial_seed(),
                world_size=self.world.size,
                limits=[int(one or 0) for one in limits],
            )
            try:
                return _claim(directory, list(begun), loop)
            except errors.PermanentError as error:
                return RuntimeError(str(error))

        if isinstance(told := self.world.ask_rank_zero(identify), Exception):
            raise told
        number, self._loop = told
        for earlier, loop in list(begun.items())[-1:]:  # it may not know that it has been left
            self._write(os.path.join(directory, f"loop-{earlier}"), loop, has_ended=True)
        begun[number] = self._loop
        self._directory = os.path.join(directory, f"loop-{number}")
        self._write(self._directory, self._loop, self._loop.has_ended)
        self._removing = threading.Lock()
        self._torn: set[str] = set()
        # Storage may hold a removed one's files a while longer, so its name is not used again.
        self._found = _numbers(self._directory)

    def note_end(self) -> None:
        self._write(self._directory, self._loop, has_ended=True)

    def _write(self, directory: str, loop: claims.Loop, has_ended: bool) -> None:
        loop.has_ended = has_ended
        if self.world.leads_pod:
            claims.write(directory, loop)

    @property
    def is_lasting(self) -> bool:
        """Whether the latest checkpoint is in the program's directory."""
        home = os.path.dirname(self.latest or "")
        return os.path.realpath(home) == os.path.realpath(self._directory)

    def choose(self, named: Named) -> Manifest | None:
        world = self.world
        os.makedirs(self._directory, exist_ok=True)
        names = world.ask_rank_zero(lambda: self._names()[::-1])
        paths = (os.path.join(self._directory, name) for name in names)
        own = path = next(filter(self._is_whole, paths), None)
        if attempt_config.current():
            shape = self._loop.key, sorted(named.of_type(torch.nn.Module))
            self.call = Call(world, self._directory, shape, self._loop.data)
            path = self.call.choose(own, files.step_if_whole)
            if not world.all(path == own) and not self._is_whole(path):
                path = own
        self.latest = path
        manifest = files.read_manifest(path) if path else None
        if manifest and world.rank == 0 and not self.call:  # or else the agent says it
            print(
                f"trainshed: resuming after step {manifest.place.step} from {path}", file=sys.stderr
            )
        return manifest

    def read_own(self, manifest: Manifest) -> dict[str, Any]:
        assert self.latest
        with self.world.on_device():
            return files.read_own(self.latest, self.world.rank % manifest.world_size)

    def load(self, named: Named, manifest: Manifest, is_strict: bool, late: set[str]) -> None:
        """The modules and the optimizers. Unless `is_strict`, some may be named only later."""
        path, world, sharded = self.latest, self.world, named.sharded()
        assert path
        now = dict.fromkeys(whole := named.whole(), False) | dict.fromkeys(sharded, True)
        for name in sorted(now.keys() | manifest.layout.keys()):
            layout = manifest.layout.get(name)
            if layout is None or name not in now:
                if is_strict and name not in late:
                    raise self.misfit(f"only one of them has {name!r}")
            elif now[name] != (layout == files.SHARDED):
                raise self.misfit(f"only one of them has {name!r} sharded")
            elif layout == "by rank" and manifest.world_size != world.size:
                raise self.misfit(f"{name!r} differs among its {manifest.world_size} ranks")
            elif name in whole:
                state = files.read_item(path, name, world.rank if layout == "by rank" else 0)
                try:
                    whole[name].load_state_dict(state)
                except (RuntimeError, ValueError, KeyError) as error:
                    raise self.misfit(f"{name!r} does not load ({error})") from error
        if sharded := {name: one for name, one in sharded.items() if name in manifest.layout}:
            with world.on_device():
                _dcp().load(os.path.join(path, files.SHARDED), sharded)

    def load_own(self, named: Named, own: dict[str, Any], is_strict: bool) -> None:
        """Restore what this rank alone has named."""
        saved = {name for kind, name in own["named"] if kind != "value"}
        needed = {name for kind, name in own["named"] if kind in ("state", "buffers", "groups")}
        now = {name for name, one in named.items.items() if is_stateful(one)}
        if is_strict and (odd := (now - saved) | (needed - now - own["late"])):
            raise self.misfit(f"only one of them has {min(odd)!r}")
        for (kind, name), value in own["named"].items():
            named.restore_own(name, kind, value)

    def misfit(self, why: str) -> Exception:
        return RuntimeError(
            f"the checkpoint {self.latest} does not fit this State: {why}. To start afresh, remove"
            " it or give State another directory"
        )

    @steps.saving()
    def save(self, named: Named, place: Place, own: dict[str, Any], is_drain: bool) -> bool:
        """Returns whether the ranks' modules are alike."""
        self.settle()
        world, call = self.world, self.call
        whole, sharded = named.whole(), named.sharded()
        # Only the call's own directory is sure to reach the next pods.
        home = call.own_path("") if call and is_drain else self._directory
        known = self._found | _numbers(home)
        taken = [number for step, number in known.values() if step == place.step]
        told = world.gather((max(taken, default=-1) + 1, named.summaries()))
        number = max(number for number, _ in told)
        path = os.path.join(home, f"step-{place.step}" + f".{number}" * bool(number))
        layout = dict.fromkeys(sharded, files.SHARDED) | layout_of([one for _, one in told])
        if call:
            call.note_saving(path, place.step)
        os.makedirs(path, exist_ok=True)
        packed = _pack(path, world.rank, own | {"named": named.own(but=sharded)})
        for name, one in whole.items():
            if is_spread := hasattr(one, "consolidate_state_dict"):  # ZeroRedundancyOptimizer
                with world.on_device():
                    one.consolidate_state_dict(0)
            if world.rank == 0 or (layout[name] == "by rank" and not is_spread):
                files.write_item(path, name, world.rank, one.state_dict())
        if sharded:
            with world.on_device():
                _dcp().save(os.path.join(path, files.SHARDED), sharded)
        ranks = world.gather(packed)
        if world.rank == 0:
            files.write_own(path, ranks)
        if world.leads_pod and not call:  # a job's copies are in storage
            files.sync(path)
        listings = world.gather(records.list_files(path) if world.leads_pod else {})
        if world.rank == 0:
            listed = {name: size for one in listings[::-1] for name, size in one.items()}
            listed |= records.list_files(path)
            manifest = Manifest(place=place, world_size=world.size, layout=layout, files=listed)
            files.commit(path, manifest, is_synced=not call)
        if call:
            call.note_saved(path)
        self.latest = path
        self._torn.discard(path)
        steps.note_checkpoint(path)
        self._remove_old()
        return "by rank" not in layout.values()

    def settle(self) -> None:
        """Wait until the old checkpoints are gone."""
        with self._removing:
            pass

    def _remove_old(self) -> None:
        """In the background, since freeing a large file takes a good part of a save's time."""
        kept = self.world.ask_rank_zero(self._kept)
        old = [name for name in self._names() if name not in kept and self.world.leads_pod]
        self.world.gather(None)  # or one might take another's next save for a torn one

        def remove() -> None:
            for name in old:
                shutil.rmtree(os.path.join(self._directory, name), ignore_errors=True)
            self._removing.release()

        if old:
            self._removing.acquire()
            background.start_with_signals_blocked(remove)

    def _kept(self) -> list[str]:
        """A later step than the latest is one that could not be resumed from."""
        assert self.latest
        now = _numbers(os.path.dirname(self.latest))[os.path.basename(self.latest)][0]
        steps_of = _numbers(self._directory)
        names = [name for name in self._names() if steps_of[name][0] <= now]
        paths = {name: os.path.join(self._directory, name) for name in names}
        whole = [n for n in names if paths[n] not in self._torn and files.read_manifest(paths[n])]
        return whole[-self._keep :] if self._keep else whole

    def _names(self) -> list[str]:
        numbers = _numbers(self._directory)
        return sorted(numbers, key=numbers.__getitem__)

    def _is_whole(self, path: str | None) -> bool:
        if not path:
            return False
        if self.world.all(not self.world.leads_pod or files.step_if_whole(path) is not None):
            return True
        self._torn.add(path)
        if self.world.rank == 0:
            print(f"trainshed: passing over {path}, which is not whole", file=sys.stderr)
        return False


def _claim(directory: str, taken: list[int], loop: claims.Loop) -> tuple[int, claims.Loop]:
    known = claims.read_all(directory)
    number = claims.claim(known, taken, loop)
    old = known.get(number)
    loop.key, loop.has_ended = claims.key_of(known, number, loop), bool(old and old.has_ended)
    if number not in known and known.keys() - set(taken):
        print(
            f"trainshed: the checkpoints in {directory} are other loops', so this one starts"
            f" afresh as loop-{number}",
            file=sys.stderr,
        )
    return number, loop


def layout_of(summaries: list[dict[str, int]]) -> dict[str, str]:
    first, *others = summaries
    if odd := {name for one in others for name in one.keys() ^ first.keys()}:
        raise ValueError(f"only some ranks have state.{min(odd)}, which all must name")
    return {n: "alike" if all(one[n] == first[n] for one in others) else "by rank" for n in first}


def _pack(path: str, rank: int, own: dict[str, Any]) -> bytes | None:
    try:
        return files.pack_own(path, rank, own)
    except (pickle.PicklingError, TypeError, AttributeError):
        check(own["named"])
        raise


def check(own: dict[tuple[str, str], Any]) -> None:
    """Name what cannot be saved."""

    class Trial(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "" if isinstance(value, torch.Tensor) else None

    with open(os.devnull, "wb") as nowhere:
        for (_, name), value in own.items():
            try:
                Trial(nowhere).dump(value)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise TypeError(f"state.{name} cannot be saved: {error}") from error


def _numbers(directory: str) -> dict[str, tuple[int, int]]:
    found = (_NAME.fullmatch(path.name) for path in pathlib.Path(directory).glob("step-*"))
    return {one[0]: (int(one[1]), int(one[2] or 0)) for one in found if one}


def _dcp() -> Any:
    return importlib.import_module(f"{__package__}.sharded")  # torch takes a second to import it


def _world(gpu: int | None) -> World:
    distributed, config = torch.distributed, attempt_config.current()
    if attempt_config.replica():
        raise RuntimeError("State does not work with replica groups, which torchft keeps in step")
    if distributed.is_available() and distributed.is_initialized():
        leads_pod = int(os.environ.get("LOCAL_RANK", 0)) == 0
        return World(
            rank=distributed.get_rank(),
            size=distributed.get_world_size(),
            leads_pod=leads_pod,
            gpu=gpu,
        )
    size = config.assignment.world_size if config else int(os.environ.get("WORLD_SIZE", 1))
    if size > 1:
        raise RuntimeError(f"{size} workers share a State: call init_process_group before its loop")
    return World(rank=0, size=1, leads_pod=True, gpu=gpu)
