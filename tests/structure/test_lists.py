"""The hand-written lists of strategies and tools name every one that exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = "actors/agents/src/tools"


def section(path, pattern):
    """Returns what the group in `pattern` matches in a file."""
    found = re.search(pattern, (ROOT / path).read_text(), re.S)
    assert found, f"{path} no longer matches {pattern}"
    return found[1]


def variants(path, enum):
    """Returns the variants of a Rust enum, in snake case."""
    names = re.findall(r"^    (\w+),", section(path, rf"enum {enum} \{{(.*?)\n\}}"), re.M)
    return {re.sub(r"\B(?=[A-Z])", "_", name).lower() for name in names}


def strategies():
    names = variants("crates/protocol/src/strategy.rs", "StrategyName")
    assert "vote" in names
    # A cascade is chosen by the name of its fit.
    return names - {"cascade"}


def test_a_model_can_delegate_to_every_strategy_but_verify():
    # The check of `verify` would run code that no tool's approval covers.
    assert variants(f"{TOOLS}/delegate.rs", "Choice") == strategies() - {"verify"}


@pytest.mark.parametrize(
    "path, within, entry",
    [
        ("crates/server/src/page/static/views/swarm.js", r"STRATEGIES = \{(.*?)\};", r"^  (\w+):"),
        (
            "crates/server/src/http/mcp/work.rs",
            r"((?: *///[^\n]*\n)+)[^\n]*StrategyName::selectable",
            r"(?:\A|;)[\s/]*(\w+)",
        ),
        ("docs/reference/strategies.md", r"(.*)", r"^## (\w+)$"),
    ],
    ids=["page", "mcp", "reference"],
)
def test_every_strategy_is_listed(path, within, entry):
    missing = strategies() - set(re.findall(entry, section(path, within), re.M))
    assert not missing, f"{path} lacks {missing}"


def built_in_tools():
    source = "".join(path.read_text() for path in (ROOT / TOOLS).rglob("*.rs"))
    constants = dict(re.findall(r'const (\w+): &str = "(\w+)";', source))
    names = dict(re.findall(r'impl Typed for (\w+) \{\s+const NAME: &str = "?(\w+)', source))
    listed = re.findall(r"TypedTool::<(?:\w+::)*(\w+)>", source)
    return {constants.get(names[tool], names[tool]) for tool in listed}


def test_every_built_in_tool_is_in_the_reference():
    # The page of tools links to the table of memory tools instead of repeating it.
    text = section("docs/reference/tools.md", r"\n## The tools\n(.*?)\n## ")
    text += section("docs/reference/memory.md", r"\n## Tools\n(.*?)\n## ")
    tools = built_in_tools()
    assert {"think", "complete"} <= tools
    missing = tools - set(re.findall(r"`(\w+)`", text))
    assert not missing, f"docs/reference/tools.md lacks {missing}"
