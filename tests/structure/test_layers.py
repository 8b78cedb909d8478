"""The boundaries that docs/internals/architecture.md describes."""

import tomllib
from pathlib import Path

import pytest
from rust_imports import Crate, cycles

ROOT = Path(__file__).parents[2]
CRATES = {
    manifest.parent.name: manifest.parent
    for folder in ("actors", "crates")
    for manifest in (ROOT / folder).glob("*/Cargo.toml")
} | {"ghostswarm": ROOT}

# Which of our crates each may depend on.
MAY_USE = {
    "protocol": set(),
    "cascades": {"protocol"},
    "net": {"protocol"},
    "store": {"protocol"},
    "wire": {"protocol"},
    "providers": {"protocol", "net", "wire"},
    "adapters": {"protocol", "net"},
    "local-models": {"protocol", "net", "adapters"},
    "runs": {"protocol", "store"},
    "memory": {"protocol", "store", "runs"},
    "agents": {"protocol", "cascades", "store", "runs", "memory"},
    "server": {"protocol", "net", "wire", "store", "adapters", "runs", "memory", "agents"},
    "ghostswarm": set(CRATES),
}

# Libraries that only these crates may know.
CONFINED = {
    "rusqlite": {"store"},
    "actix-web": {"server", "ghostswarm"},
    "reqwest": {"net", "providers", "adapters", "local-models", "server", "ghostswarm"},
    "clap": {"ghostswarm"},
    "bollard": {"adapters"},
    "async-nats": {"adapters"},
    "candle-core": {"local-models"},
    "rten": {"local-models"},
    "opentelemetry": {"server"},
    "prometheus-client": {"server"},
}

# From the bottom up. A module may use those in the rows before its own.
LAYERS = {
    "runs": [{"supervise", "run_actor", "fair"}, {"run"}, {"llm", "sandbox"}],
    "agents": [
        {"arbiters", "plan"},
        {"projects", "schedules"},
        {"services"},
        {"tools"},
        {"agent"},
        {"swarm", "workflow"},
        {"eval"},
        {"batch", "circadian", "cluster", "deletion", "fit"},
        {"runtime"},
    ],
}


def dependencies(crate):
    return set(tomllib.loads((CRATES[crate] / "Cargo.toml").read_text())["dependencies"])


@pytest.mark.parametrize("crate", sorted(CRATES))
def test_a_crate_depends_only_on_the_crates_below_it(crate):
    ours = {
        name.removeprefix("ghostswarm-") for name in dependencies(crate) if "ghostswarm" in name
    }
    assert ours <= MAY_USE[crate]


@pytest.mark.parametrize("library", CONFINED)
def test_a_library_is_known_only_to_its_crates(library):
    users = {crate for crate in CRATES if library in dependencies(crate)}
    assert users and users <= CONFINED[library]


@pytest.mark.parametrize("crate", LAYERS)
def test_a_module_uses_only_the_layers_below_it(crate):
    layer = {module: row for row, modules in enumerate(LAYERS[crate]) for module in modules}
    graph = Crate(CRATES[crate] / "src").graph()
    assert {name[0] for name in graph if name} == set(layer)
    crossings = [(a, b) for a, used in graph.items() for b in used if a and b and a[0] != b[0]]
    assert [(a, b) for a, b in crossings if layer[b[0]] >= layer[a[0]]] == []


@pytest.mark.parametrize("crate", sorted(CRATES))
def test_no_files_import_each_other(crate):
    assert cycles(Crate(CRATES[crate] / "src").graph()) == []


def test_a_cycle_is_found_through_a_re_export_and_an_inline_path(tmp_path):
    sources = {
        "lib.rs": "mod a;\nmod b;\nmod c;\npub use self::{a::First, c::Third};",
        "a.rs": "pub struct First;\nfn f() { super::b::second() }",
        "b.rs": "use crate::{First, Third};\npub fn second() {}",
        "c.rs": '// crate::First\npub struct Third;\nconst TEXT: &str = "crate::First";',
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    assert cycles(Crate(tmp_path).graph()) == [[("a",), ("b",)]]
