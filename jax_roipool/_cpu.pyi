from typing import Any

from numpy.typing import NDArray

CUDA_BUILT: bool
JAXLIB_VERSION: str
VERSION: str

# From cpp/common/workspaces.h.
ASSIGNMENT_ITEM_BYTES: int
CHAIN_WORDS: int
RANK_SLACK: int
RANK_BYTES: tuple[int, int]
RANK_PASSES: tuple[int, int]
PLAN_BYTES: tuple[int, int, int]
LEAST_TILE: tuple[int, int]
PATCH: tuple[int, int, int]

def registrations() -> dict[str, object]: ...
def living_calls() -> dict[str, object]: ...
def threads() -> int: ...
def instruction_set() -> str: ...
def fill_curves(*arrays: NDArray[Any]) -> None: ...  # see cpp/ffi/evaluation/curves.h
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
def override(threads: int, access: int, tile_bytes: int, /) -> None: ...
def tasks_done_by_workers() -> int: ...
