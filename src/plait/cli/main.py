"""The commands and their arguments. Each imports its work when it runs, so `--help` is quick."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from plait import PlaitError, __version__
from plait.api.names import plain
from plait.cli.terminal import UsageError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cache_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(
    cache_app,
    name="cache",
    help="Show or empty the disk cache.",
    epilog="Example: plait cache info",
)


class Peer(StrEnum):
    ONNX_RUNTIME = "onnxruntime"


class WeightType(StrEnum):
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT8 = "int8"
    INT4 = "int4"


class ProductType(StrEnum):
    BFLOAT16 = "bfloat16"


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or a .plait file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=VALUE",
        help="VALUE is a .npy file, a .pb file or a JSON literal. -i FILE.npz gives several.",
    ),
]
MoreInputs = Annotated[  # one -i may be followed by several
    list[str] | None, typer.Argument(metavar="NAME=VALUE", help="Inputs, as for -i.")
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="Pin a named size.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, max=512, metavar="N", help="The threads that a call uses.")
]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N.")]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Run the machine code in a .plait file that you did not save."),
]
Weights = Annotated[WeightType | None, typer.Option(help="Round large float weights to this.")]
Precision = Annotated[
    ProductType | None, typer.Option(help="Let products round their operands to this.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


def _text(choice: StrEnum | None) -> str | None:
    return None if choice is None else choice.value


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"plait {__version__}")
        raise typer.Exit


@app.callback(epilog="Example: plait demo")
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile ONNX models to native code, and run them."""


@app.command(epilog="Example: plait demo")
def demo(device: Device = None, as_json: AsJson = False) -> None:
    """Compile, run and check a built-in transformer, offline."""
    from plait.cli.demo import run_demo

    run_demo("cpu" if device is None else device, as_json)


@app.command(epilog="Example: plait run model.onnx -i image=cat.npy -i scale=0.5 -o out.npz")
def run(
    model: ModelPath,
    inputs: Inputs = None,
    more: MoreInputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.npz", help="Write the outputs here."),
    ] = None,
    dims: Dims = None,
    device: Device = None,
    trust: Trust = False,
    weights: Weights = None,
    precision: Precision = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Run a model once."""
    from plait.cli.arguments import ModelFile
    from plait.cli.run import run_model

    file = ModelFile(model, dims, device, trust, _text(weights), _text(precision))
    run_model(file, [*(inputs or []), *(more or [])], output, threads, as_json)


@app.command(epilog="Example: plait bench model.onnx --dim batch=8 --against onnxruntime")
def bench(
    model: ModelPath,
    inputs: Inputs = None,
    more: MoreInputs = None,
    dims: Dims = None,
    device: Device = None,
    trust: Trust = False,
    weights: Weights = None,
    precision: Precision = None,
    against: Annotated[Peer | None, typer.Option(help="Measure this system too.")] = None,
    threads: Threads = None,
    seconds: Annotated[
        float, typer.Option(min=0, max=86400, metavar="S", help="How long to time each system.")
    ] = 3.0,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show the time of each kernel, loop and call.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Profile, and write a Perfetto trace.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure latency, throughput and memory. Inputs that are not given are made up."""
    from plait.cli.arguments import ModelFile
    from plait.cli.bench import run_bench

    given = [*(inputs or []), *(more or [])]
    file = ModelFile(model, dims, device, trust, _text(weights), _text(precision))
    run_bench(file, given, against, threads, seconds, profile, trace, as_json)


@app.command(epilog="Example: plait explain model.onnx --dim batch=8 -o report.html")
def explain(
    model: ModelPath,
    inputs: Inputs = None,
    more: MoreInputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.html", help="Write the full report here."),
    ] = None,
    dims: Dims = None,
    device: Device = None,
    trust: Trust = False,
    weights: Weights = None,
    precision: Precision = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Show the kernels, fusion decisions, actors and memory of a model."""
    from plait.cli.arguments import ModelFile
    from plait.cli.explain import explain_model

    file = ModelFile(model, dims, device, trust, _text(weights), _text(precision))
    explain_model(file, [*(inputs or []), *(more or [])], output, threads, as_json)


@app.command(epilog="Example: plait check model.onnx -i image=cat.npy")
def check(
    model: ModelPath,
    inputs: Inputs = None,
    more: MoreInputs = None,
    dims: Dims = None,
    device: Device = None,
    trust: Trust = False,
    weights: Weights = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Compare with the reference. Name the first node that differs, or that makes a NaN."""
    from plait.cli.arguments import ModelFile
    from plait.cli.check import check_model

    file = ModelFile(model, dims, device, trust, _text(weights), _text(precision))
    if not check_model(file, [*(inputs or []), *(more or [])], as_json):
        raise typer.Exit(1)


@app.command(epilog='Example: plait generate smollm2 "The capital of France is" -n 20')
def generate(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A decoder and its tokenizer.json.")
    ],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text to continue.")],
    max_new_tokens: Annotated[
        int, typer.Option("--max-new-tokens", "-n", min=0, metavar="N", help="Stop after so many.")
    ] = 128,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="At 0, take the likeliest token.")
    ] = 0.0,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Sample among the K likeliest.")
    ] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="Sample among the likeliest that add up to P.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Make sampling repeatable.")
    ] = None,
    device: Device = None,
    weights: Weights = None,
    precision: Precision = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt with a language model, and stream the text."""
    from plait.cli.arguments import ModelFile
    from plait.cli.generate import Continuation, generate_text

    how = Continuation(max_new_tokens, temperature, top_k, top_p, seed)
    options = ModelFile(folder, None, device, False, _text(weights), _text(precision)).keywords()
    generate_text(folder, prompt, how, options, threads, as_json)


@app.command("compile", epilog="Example: plait compile model.onnx -o model.plait --dim batch=1")
def compile_(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.plait", help="The file to write.")
    ],
    inputs: Inputs = None,
    more: MoreInputs = None,
    dims: Dims = None,
    device: Device = None,
    trust: Trust = False,
    weights: Weights = None,
    precision: Precision = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Time candidate schedules and keep the best.")
    ] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Leave out algorithms that round differently.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compile ahead of time, to one .plait file."""
    from plait.cli.arguments import ModelFile
    from plait.cli.compile import compile_model

    file = ModelFile(model, dims, device, trust, _text(weights), _text(precision))
    compile_model(file, output, [*(inputs or []), *(more or [])], tune, exact, as_json)


@cache_app.command(epilog="Example: plait cache info --json")
def info(as_json: AsJson = False) -> None:
    """Show where the cache is, and what it holds."""
    from plait.cli.cache import show_cache

    show_cache(as_json)


@cache_app.command(epilog="Example: plait cache clear")
def clear(as_json: AsJson = False) -> None:
    """Remove every entry."""
    from plait.cli.cache import clear_cache

    clear_cache(as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the encoding
    try:
        app(prog_name="plait")
    except (PlaitError, UsageError, OSError, MemoryError) as error:
        lines = (str(error) or type(error).__name__).split("\n")
        sys.exit("plait: " + "\n".join(map(plain, lines)))
