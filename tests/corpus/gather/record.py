"""Turns what a library launches into cases, one for each kernel and each form of its code.

A workload's launches are captured in a graph and then run one at a time. A case holds every
allocation that the kernel's parameters point into, before and after. It is kept only if plain CUDA,
given the case alone at other addresses, writes the same bytes that the library's own launch did.
../src/case.rs reads the files.
"""

import hashlib
import json
import traceback
from collections.abc import Callable, Iterator
from ctypes import c_void_p
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import driver
import numpy as np
from driver import Allocation, Bytes, Launch

FORMS = (".ptx", ".cubin", ".fatbin")
WORD = 8


@dataclass(frozen=True)
class Pointer:
    """The word `at` bytes into a parameter points `offset` bytes into a buffer."""

    parameter: int
    at: int
    buffer: int
    offset: int


@dataclass(frozen=True)
class Code:
    form: str
    image: bytes


@dataclass(frozen=True)
class Observed:
    """One launch of the library's own, and what it did."""

    launch: Launch
    pointers: list[Pointer]
    allocations: list[Allocation]
    before: list[Bytes]
    after: list[Bytes]

    @staticmethod
    def of(launch: Launch, run: Callable[[], None]) -> "Observed":
        pointers: list[Pointer] = []
        allocations: list[Allocation] = []
        for parameter, value in enumerate(launch.parameters):
            for at in range(0, len(value) - WORD + 1, WORD):
                address = int.from_bytes(value[at : at + WORD], "little")
                if allocation := Allocation.around(address):
                    if allocation not in allocations:
                        allocations.append(allocation)
                    buffer = allocations.index(allocation)
                    pointers.append(Pointer(parameter, at, buffer, address - allocation.address))
        before = [allocation.read() for allocation in allocations]
        run()
        after = [allocation.read() for allocation in allocations]
        return Observed(launch, pointers, allocations, before, after)

    def repeat(self, function: c_void_p) -> list[Bytes]:
        """What `function` makes of the same inputs in new allocations."""
        copies = [Allocation.holding(contents) for contents in self.before]
        parameters = [bytearray(value) for value in self.launch.parameters]
        for pointer in self.pointers:
            address = copies[pointer.buffer].address + pointer.offset
            word = slice(pointer.at, pointer.at + WORD)
            parameters[pointer.parameter][word] = address.to_bytes(WORD, "little")
        replace(self.launch, parameters=list(map(bytes, parameters))).run(function)
        outputs = [copy.read() for copy in copies]
        for copy in copies:
            copy.free()
        return outputs

    def addresses(self, expected: Bytes, found: Bytes) -> list[int] | None:
        """Where two outputs differ, if that is only in words that hold a buffer's address."""
        if np.array_equal(expected, found):
            return []
        offsets = np.unique(np.flatnonzero(expected != found) // WORD * WORD)
        for offset in offsets:
            value = int.from_bytes(expected[offset : offset + WORD].tobytes(), "little")
            if not any(0 <= value - each.address < each.size for each in self.allocations):
                return None
        return [int(offset) for offset in offsets]


class Recorder:
    """Writes cases to `folder`, finding their code among the files that appear in `compiled`."""

    def __init__(self, folder: Path, compiled: Path) -> None:
        driver.start()
        folder.mkdir(parents=True)
        self.folder = folder
        self.compiled = compiled
        self.cases = 0
        self.failures = 0
        self.read_code: Callable[[Path], Code] = lambda path: Code(path.suffix, path.read_bytes())
        self._seen: set[Path] = set()
        # What each workload compiled, the latest first.
        self._code: list[list[Code]] = []
        self._modules: dict[Code, c_void_p] = {}

    def record(
        self,
        name: str,
        stream: int,
        work: Callable[[], object],
        new_inputs: Callable[[], object],
        repeatable: bool = True,
    ) -> None:
        """Records the launches that `work` makes on `stream`.

        `work` runs once to compile. `new_inputs` is called after that, so that no output already
        holds its answer. A launch is `repeatable` if it is safe to run again on its own outputs.
        """
        try:
            work()
            driver.synchronize()
            new_inputs()
            driver.synchronize()
            self._collect_code()
            recorded: set[str] = set()
            for launch, run in driver.steps(stream, work):
                if launch is None or launch.kernel in recorded:
                    run()
                else:
                    recorded.add(launch.kernel)
                    self._keep(f"{name}-{len(recorded)}", Observed.of(launch, run), repeatable)
        except Exception:
            self.failures += 1
            self._say(name, f"FAILED\n{traceback.format_exc(limit=-4)}")

    def _collect_code(self) -> None:
        new = {path for path in self.compiled.rglob("*") if path.suffix in FORMS} - self._seen
        self._seen |= new
        self._code.insert(0, [self.read_code(path) for path in sorted(new)])

    def _functions(self, launch: Launch) -> Iterator[tuple[Code, c_void_p]]:
        """The kernel in each form, from the latest workload that compiled one of its name."""
        name = launch.kernel.encode()
        groups = ([code for code in group if name in code.image] for group in self._code)
        for code in next(filter(None, groups), []):
            try:
                if code not in self._modules:
                    self._modules[code] = driver.handle("cuModuleLoadData", code.image)
                function = driver.handle("cuModuleGetFunction", self._modules[code], name)
            except driver.DriverError:
                continue
            if driver.parameter_sizes(function) == list(map(len, launch.parameters)):
                yield code, function

    def _keep(self, name: str, observed: Observed, repeatable: bool) -> None:
        functions = list(self._functions(observed.launch))
        if not functions:
            return self._say(name, f"left out: no code for {observed.launch.kernel[:60]}")
        if all(map(np.array_equal, observed.before, observed.after)):
            return self._say(name, "left out: it changes nothing")
        contents = zip(observed.before, observed.after)
        files = [(self._store(before.data), self._store(after.data)) for before, after in contents]
        for code, function in functions:
            addresses = list(map(observed.addresses, observed.after, observed.repeat(function)))
            if None in addresses:
                self._say(name + code.form, "left out: plain CUDA's bytes vary")
                continue
            case = asdict(observed.launch) | {
                "parameters": list(map(list, observed.launch.parameters)),
                "code": self._store(memoryview(code.image), code.form),
                "repeatable": repeatable,
                "pointers": list(map(asdict, observed.pointers)),
                "buffers": [
                    {"before": before, "after": after, "addresses": words}
                    for (before, after), words in zip(files, addresses)
                ],
            }
            (self.folder / f"{name}{code.form}.json").write_text(json.dumps(case))
            self.cases += 1

    def _store(self, contents: memoryview, suffix: str = ".bin") -> str:
        """Names a file by what it holds, so that cases share it."""
        path = self.folder / (hashlib.sha256(contents).hexdigest()[:24] + suffix)
        if not path.exists():
            path.write_bytes(contents)
        return path.name

    def _say(self, name: str, text: str) -> None:
        print(f"{self.folder.name}/{name}: {text}", flush=True)
