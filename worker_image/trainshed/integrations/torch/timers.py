"""Times a step of a torch program: on its GPU's timeline if it has one, and else on the host's.

Under NCCL a collective returns at once, and it is the stream that waits. So there each mark is an
event on that stream, which is read some steps later, once the GPU has passed it.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from trainshed.integrations.torch import roles
from trainshed.integrations.torch.distributed import waits
from trainshed.ipc import pace, step_timer
from trainshed.runtime import import_hooks, ranks

_HOOKED_PARAMETERS = 8  # of each optimizer, since a step may leave some unused

optimizers = weakref.WeakValueDictionary[int, Any]()  # those that have taken a step
_compiled: set[str] = set()  # "forward" and "backward", whose code a passing hook would outdate


def install(torch: Any) -> None:
    pace.make_timer = functools.partial(_make, torch)
    import_hooks.after_import(
        {
            "torch._dynamo": _hide_from_compiler,
            # It warns of any global hook, even before its first compilation.
            "torch._dynamo.eval_frame": _watching("OptimizedModule", "forward"),
            "torch._dynamo.output_graph": _watching("OutputGraph", "forward"),
            "torch._dynamo.compiled_autograd": _watching("AutogradCompilerInstance", "backward"),
        }
    )


def _hide_from_compiler(dynamo: Any) -> None:
    """Or it would compile these too, where a compiled function runs them between its graphs."""
    global _output_hook
    _output_hook = dynamo.disable(_output_hook)
    for owner, name in ((_TorchTimer, "run"), *waits.ENTRIES):
        setattr(owner, name, dynamo.disable(vars(owner)[name]))


def _watching(name: str, part: str) -> import_hooks.Hook:
    """The making of an object of this class shows that the program compiles that part."""

    def patch(module: Any) -> None:
        if kind := getattr(module, name, None):
            initialise = kind.__init__

            @functools.wraps(initialise)
            def noting(*args: Any, **kwargs: Any) -> None:
                _compiled.add(part)
                if isinstance(timer := step_timer.current, HostTimer):
                    timer.stop_awaiting_forward()
                initialise(*args, **kwargs)

            kind.__init__ = noting

    return patch


def _make(torch: Any) -> step_timer.Timer | None:
    parameters = [one for each in [*optimizers.values()] for one in _some_parameters(each)]
    devices = {parameter.device for parameter in parameters}
    on_host = not torch.cuda.is_initialized() and all(device.type == "cpu" for device in devices)
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return step_timer.Timer() if on_host else None
    waits.wrap(torch, _observe)
    if on_host:
        return HostTimer(torch, parameters)
    if len(devices) == 1 and parameters[0].is_cuda and not torch.cuda.is_current_stream_capturing():
        return GpuTimer(torch, parameters)
    return None


def _some_parameters(optimizer: Any) -> list[Any]:
    """The first too: under reentrant checkpointing, DDP may wait in the pass of just its layer."""
    every = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    return every[:1] + every[: 0 : -(len(every) // _HOOKED_PARAMETERS + 1)]


def _observe(name: str, subject: Any, args: tuple[Any, ...]) -> bool:
    timer = step_timer.current
    return isinstance(timer, _TorchTimer) and bool(timer.run(timer.observe, name, subject, args))


def _output_hook(*_: object) -> None:
    """A plain function, which a copy of the module can take along."""
    if isinstance(timer := step_timer.current, HostTimer):
        timer.run(timer.on_output)


@functools.cache
def _gradient_hook(torch: Any) -> Any:
    def hook(_: object) -> None:
        if isinstance(timer := step_timer.current, _TorchTimer):
            timer.run(timer.on_gradient)

    return torch.utils.hooks.unserializable_hook(torch._dynamo.disable(hook))


class _TorchTimer(step_timer.Timer):
    def __init__(self, torch: Any, parameters: list[Any]) -> None:
        super().__init__()
        dist = torch.distributed
        if dist.get_world_size() == ranks.current().size:
            self.rank = dist.get_rank()
        self._torch = torch
        self._traffic = roles.Traffic(dist.get_rank())
        self._is_compiling = torch.compiler.is_compiling
        self._graph_task = torch._C._current_graph_task_id
        self._then = torch.autograd.Variable._execution_engine.queue_callback
        self._passes: set[int] = set()
        self._misfit: Exception | None = None
        hooked = () if "backward" in _compiled else parameters
        self._hooks = [parameter.register_hook(_gradient_hook(torch)) for parameter in hooked]

    def end(self) -> None:
        for hook in self._hooks:
            hook.remove()
        if self._misfit:
            raise self._misfit
        super().end()
        self.role = self._traffic.role()

    def run(self, hook: Callable[..., object], *args: object) -> object:
        """Within a call of the program's, which must not fail for it."""
        if self._is_compiling() or step_timer.current is not self or self.is_full():
            return None
        try:
            return hook(*args)
        except step_timer.MISFITS as error:
            self._misfit = error
            return None

    def observe(self, name: str, subject: Any, args: tuple[Any, ...]) -> bool:
        if isinstance(subject, self._torch.distributed.ProcessGroup):
            self._traffic.note_call(subject, name, args)
        return True

    def holds_up_step(self) -> bool:
        return super().holds_up_step() or bool(self._graph_task() >= 0)

    def on_gradient(self) -> None:
        """DDP waits in C++, in a callback that follows the backward pass and this first one."""
        if (task := self._graph_task()) not in self._passes:
            self._passes.add(task)
            self._traffic.has_backward = True
            self.mark("model", 1)
            self._then(functools.partial(self.run, self._before_callbacks))

    def _before_callbacks(self) -> None:
        self.mark("model", -1)
        self.mark("wait", 1)
        self._then(functools.partial(self.run, self._after_callbacks))

    def _after_callbacks(self) -> None:
        self.mark("wait", -1)


class HostTimer(_TorchTimer):
    """It also follows the first forward pass of the step, and each that follows a backward pass."""

    def begin(self) -> None:
        self._inputs_hook: Any = None
        self._in_forward: Any = None  # the hook that ends it
        self._await_forward()
        super().begin()

    def _after_callbacks(self) -> None:
        super()._after_callbacks()
        self._await_forward()

    def stop_awaiting_forward(self) -> None:
        if self._inputs_hook:
            self._inputs_hook.remove()
            self._inputs_hook = None

    def _await_forward(self) -> None:
        if not (_compiled or self._inputs_hook):
            self._has_found_model = False
            register = self._torch.nn.modules.module.register_module_forward_pre_hook
            self._inputs_hook = register(functools.partial(self.run, self._on_inputs))
            self._hooks.append(self._inputs_hook)

    def _on_inputs(self, module: Any, args: tuple[Any, ...]) -> None:
        if self._torch.jit.is_tracing() or not self.holds_up_step():
            return
        if not (self._has_found_model or self._in_forward):
            register = self._torch.nn.Module.register_forward_hook
            self._has_found_model, self._in_forward = True, register(module, _output_hook)
            self._hooks.append(self._in_forward)
            self.mark("model", 1)
        # Keywords are not shown to this hook, but some submodule gets them by position.
        if size := sum(one.numel() for one in args if type(one) is self._torch.Tensor):
            self.work += size
            self.stop_awaiting_forward()

    def on_output(self) -> None:
        if self._in_forward and self.holds_up_step():
            self._in_forward.remove()
            self._in_forward = None
            self.mark("model", -1)


class GpuTimer(_TorchTimer):
    def __init__(self, torch: Any, parameters: list[Any]) -> None:
        self._cuda, self._device = torch.cuda, parameters[0].device
        self._stream = torch.cuda.current_stream(self._device)
        self._allocated = self._allocated_so_far()
        super().__init__(torch, parameters)

    def end(self) -> None:
        super().end()
        self.work = max(self._allocated_so_far() - self._allocated, 0)

    def observe(self, name: str, subject: Any, args: tuple[Any, ...]) -> bool:
        is_waiting = name != "wait_event" or subject == self._stream
        return super().observe(name, subject, args) and is_waiting

    def holds_up_step(self) -> bool:
        return super().holds_up_step() and self._cuda.current_stream(self._device) == self._stream

    def is_ready(self) -> bool:
        if self._cuda.is_current_stream_capturing():  # a query would end the capture
            return False
        last = self.marks[-1][2]
        with self._cuda.device(self._device):  # or the query may open a context on another GPU
            return last is None or bool(last.query())

    def read(self) -> step_timer.Timing | None:
        return super().read() if all(event for _, _, event in self.marks) else None

    def _now(self) -> Any:
        with contextlib.suppress(RuntimeError):  # the program will meet the GPU's error by itself
            if not self._cuda.is_current_stream_capturing():
                event = self._cuda.Event(enable_timing=True)
                event.record(self._stream)
                return event
        return None

    def _between(self, earlier: Any, later: Any) -> float:
        return float(earlier.elapsed_time(later)) / 1000

    def _allocated_so_far(self) -> int:
        stats = self._cuda.memory_stats_as_nested_dict(self._device)
        return int(stats.get("allocated_bytes", {}).get("all", {}).get("allocated", 0))
