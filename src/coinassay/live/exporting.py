"""`coinassay export`: an accepted agent as a folder that stands alone, and reading it back."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from coinassay.errors import InputError, RejectedError
from coinassay.files import atomic_write
from coinassay.live.admission import admit, judged_agent
from coinassay.live.graph import onnx_model
from coinassay.live.specification import FORMAT_VERSION, Specification, observation_inputs
from coinassay.live.trader import Trader
from coinassay.pbo import Verdict
from coinassay.runs import Run
from coinassay.runs.folder import VERDICT
from coinassay.runs.manifest import MANIFEST

GRAPH = "policy.onnx"
SPECIFICATION = "specification.json"


@dataclass(frozen=True)
class Export:
    """Where an agent was written, its verdict, and the sibling runs with their attempts."""

    path: Path
    verdict: Verdict
    siblings: dict[str, int]


def export(run: Run | str | Path, out: str | Path | None = None) -> Export:
    """Write a run's agent as ONNX, with its specification, scaler and verdict.

    `out` is a new or empty folder, or an earlier export of the same agent; by default
    RUN/export. Raises `RejectedError`, and writes nothing, unless `admit` lets the agent through.
    """
    run = run if isinstance(run, Run) else Run.open(Path(run).expanduser())
    admission = admit(run)
    agent = admission.agent
    folder = run.path / "export" if out is None else Path(out).expanduser()
    graph = onnx_model(agent)
    _check_free(folder, agent.digest())
    specification = Specification(
        agent_hash=agent.digest(),
        symbols=agent.symbols,
        bar=run.manifest.bar,
        history_bars=agent.recipe.features.warmup_bars,
        observation=observation_inputs(agent),
        features=agent.recipe.features.model_dump(mode="json"),
        market=agent.settings.model_dump(mode="json")
        | {"max_weight": agent.settings.weight_limit(len(agent.symbols))},
        siblings=admission.siblings,
        file_hashes=run.manifest.file_hashes,
    )
    # The specification claims the folder, and the verdict marks it complete.
    _write(folder / SPECIFICATION, specification)
    _write(folder / GRAPH, graph)
    agent.save(folder)
    _write(folder / VERDICT, admission.verdict)
    return Export(folder, admission.verdict, admission.siblings)


def load_trader(path: str | Path) -> Trader:
    """The accepted agent of an export, or of a run that `export` would let through."""
    folder = Path(path).expanduser()
    if (folder / MANIFEST).exists():
        run = Run.open(folder)
        return Trader(admit(run).agent, run.manifest.bar)
    try:
        specification = Specification.model_validate_json((folder / SPECIFICATION).read_bytes())
        verdict = Verdict.model_validate_json((folder / VERDICT).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder} is neither a run nor a whole export. Give the folder that "
            "`coinassay export` wrote."
        ) from error
    if specification.format_version > FORMAT_VERSION:
        raise InputError(f"A newer coinassay exported {folder}. Upgrade this one.")
    if not verdict.accepted:
        raise RejectedError(str(verdict))
    return Trader(judged_agent(folder, verdict, specification.file_hashes), specification.bar)


def _check_free(folder: Path, agent_hash: str) -> None:
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"{folder} is a file, or lies under one. Give --out a folder.")
    earlier = folder / SPECIFICATION
    ours = earlier.is_file() and agent_hash.encode() in earlier.read_bytes()
    if not ours and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Give --out a new or empty folder.")


def _write(path: Path, content: BaseModel | bytes) -> None:
    if isinstance(content, BaseModel):
        content = content.model_dump_json(indent=2).encode() + b"\n"
    with atomic_write(path) as file:
        file.write(content)
