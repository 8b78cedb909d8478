"""Memory's default settings: masking secrets, superseding facts, and splitting long messages."""

import json
import random
import string

import pytest
from harness import asked, node, table, until, user
from scripted import by_turn, calling, say


def random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


BODY = random_text(1600, string.ascii_letters + string.digits + "+/")
PEM = "\n".join(
    ["-----BEGIN RSA " + "PRIVATE KEY-----", *(BODY[at : at + 64] for at in range(0, 1600, 64))]
    + ["-----END RSA " + "PRIVATE KEY-----"]
)
OPENAI = "sk-proj-" + random_text(48)
# Each entry is a template, and the secret that fills it.
SECRETS = [
    ("the key is {}.", OPENAI),
    ("I use `{}`", "sk-ant-api03-" + random_text(40) + "_" + random_text(20)),
    ("{}", "sk-" + "abcdefghijklmnopqrstuvwxyz"),
    ("({})", "ghp_" + random_text(36)),
    ("{}", "github_pat_" + random_text(60)),
    ("{}", "xoxb-" + random_text(12, string.digits) + "-" + random_text(24)),
    ("id {}", "AKIA" + random_text(16, string.ascii_uppercase)),
    ("aws_secret_access_key = {}", random_text(20) + "/" + random_text(19)),
    ("密钥是{}。", "AIza" + random_text(35)),
    ("{}", "sk_live_" + random_text(25)),
    ("{}", f"eyJ{random_text(17)}.eyJ{random_text(30)}.{random_text(43)}"),
    ("postgres://app:{}@db.example/shop", "c0rrect#h@rse"),
    ("redis://:{}@cache", "swordfish"),
    ("https://api.example/v1?api_key={}&q=1", random_text(14)),
    ("curl -H 'Authorization: Bearer {}'", random_text(31)),
    ("export DB_PASSWORD={}", "opensesame"),
    ('{{"client_secret": "{}"}}', random_text(13)),
    ("my token for Mistral is {}", random_text(32)),
    ("https://hooks.slack.com/services/{}", "T0001/B0002/" + random_text(23)),
    ("{}", PEM),
]
HARMLESS = [
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "order 550e8400-e29b-41d4-a716-446655440000",
    "the door code is 8812, and the wifi password is heron42",
    "sk-learn-compatible-estimators and task-1234567890-abcdefghij",
    "the key class is AbstractSingletonProxyFactoryBean",
    "https://example.com:8080/a?mail=ann@example.com and git@github.com:ann/shop.git",
    'API_KEY=os.environ["KEY"]; token = fetch_token2()',
    f"the key points are in https://docs.example/d/{random_text(44)}/edit",
]


def test_a_key_in_a_chat_never_reaches_the_model_again(ghost, model):
    model.script = lambda body: say(f"You said: {asked(body).split('<memory>')[0]}")
    ghost.serve(node(model))
    for at, (text, secret) in enumerate(SECRETS):
        ghost.answer(f"My deploy {at} fails: {text.format(secret)}", user="ann")
        assert secret in asked(model.calls[-1])
    ghost.answer("Why did my deploy fail?", user="ann")
    stored = ghost.export(user="ann")
    assert "deploy" in asked(model.calls[-1]).split("<memory>")[1] and "db.example/shop" in stored
    for _, secret in [*SECRETS[:-1], ("", BODY[64:128])]:
        assert secret[-8:] not in stored + asked(model.calls[-1]), secret


def test_hashes_ids_and_short_codes_are_kept(ghost, model):
    ghost.serve(node(model)).tell(*HARMLESS)
    assert [json.loads(line)["content"] for line in ghost.export().splitlines()] == HARMLESS


def test_secrets_are_masked_on_every_path_into_memory(ghost, model):
    text, writing = f"Deploy with {OPENAI}", {"path": "a", "content": "x " * 80 + OPENAI}
    model.script = by_turn(calling(("write_file", writing)), say("Saved."))
    ghost.serve(node(model)).answer("Save my settings", user="ann")
    ghost.tell(text, user="ann"), ghost.fact("user", "deploys with", OPENAI, user="ann")
    for tool, arguments in [
        ("remember", {"text": text + "!"}),
        ("update_profile", {"predicate": "has key", "object": OPENAI}),
        ("scratchpad", {"action": "set", "key": "deploy", "value": text}),
        ("learn_skill", {"task": "Deploy", "mistake": "No key", "fix": text}),
        ("learn_skill", {"name": "a", "task": "A", "code": f"key = '{OPENAI}'"}),
    ]:
        assert (result := ghost.tool(tool, "ann", **arguments))["ok"], result
    assert ghost.upload("a.md", f"# {text}\n\n{text}\n\n{PEM}\n\nThe end.", user="ann").is_success
    line = {"type": "message", "conversation": "c", "content": text, "time": "2025-01-01T00:00:00Z"}
    assert ghost.http.post("/api/memory/import?user=ann", json=line).is_success

    stored = ghost.export(user="ann")
    kinds = {json.loads(line)["type"] for line in stored.splitlines()}
    assert (
        kinds == {"message", "step", "fact", "note", "skill", "document"} and "The end." in stored
    )
    assert "sk-proj" not in stored
    assert not any(BODY[at : at + 20] in stored for at in range(0, 1600, 64))


def current_facts_after(ghost, predicate, *things, **fields):
    for thing in things:
        ghost.fact("user", predicate, thing, user=predicate, **fields)
    return ghost.facts(user=predicate)


def test_a_fact_is_superseded_only_if_its_predicate_has_one_value_or_the_user_ends_it(ghost, model):
    ghost.serve(node(model))
    for several in ["takes", "currently takes", "manages", "drives", "nimmt", "favourite films"]:
        assert current_facts_after(ghost, several, "a", "b") == ["a", "b"], several
    for single in ["lives in", "works at", "is married to", "favourite colour", "has birthday"]:
        assert current_facts_after(ghost, single, "a", "b") == ["b"], single
    assert current_facts_after(ghost, "deploys to", "a", "b", many=False) == ["b"]
    assert current_facts_after(ghost, "takes", "a", ended=True) == ["b"]

    # Earlier versions stored this fact as if its predicate could have only one value.
    ghost.fact("user", "takes", "metformin", many=False)
    for medicine in ["aspirin", "metformin"]:
        assert ghost.tool("update_profile", predicate="takes", object=medicine)["ok"]
    assert ghost.post("/api/circadian/sleep", wait=True)["status"] == "done"
    assert ghost.facts() == ["metformin", "aspirin"]


def extracting(*things, **fields):
    """A model that finds each of these things in any message that names it."""

    def script(body):
        if "lasting facts" not in body["messages"][0]["content"]:
            return say("Noted.")
        claim = {"subject": "user", "predicate": "takes", "importance": 9} | fields
        facts = [
            claim | {"message": int(line.split(".")[0]), "object": thing}
            for line in asked(body).splitlines()
            for thing in things
            if thing in line
        ]
        return say(json.dumps({"facts": facts}))

    return script


@pytest.mark.parametrize("fields", [{}, {"many": False}])
def test_an_extracted_medicine_does_not_end_another(ghost, model, fields):
    model.script = extracting("metformin", "aspirin", **fields)
    ghost.serve(node(model)).tell("I take metformin.", "I take aspirin.", extract=True)
    until(lambda: len(ghost.facts(history=True)) == 2)
    assert ghost.facts() == ["metformin", "aspirin"]


def long_text(size, *needles):
    lines = [f"Line {at} of the minutes is about the weather." for at in range(size // 48)]
    for at, needle in enumerate(needles, 1):
        lines.insert(at * len(lines) // (len(needles) + 1), needle)
    return " ".join(lines)


@pytest.mark.slow
def test_all_of_a_long_message_is_recalled_and_forgotten_as_one(ghost, model, other_ghost):
    needles = ["The ferry leaves from Zeebrugge.", "Our locker is 7731.", "Quentin has the map."]
    text = long_text(120_000, *needles)
    ghost.serve(node(model)).answer(text, user="ann")
    for needle in needles:
        ghost.answer(needle.rsplit(" ", 1)[0] + " what?", user="ann")
        assert needle in asked(model.calls[-1])
    # What the prompt holds anyway is not recalled again.
    history = [*user(text), {"role": "assistant", "content": "Hi"}, *user("Is the locker 7731?")]
    ghost.answer(messages=history, user="ann")
    assert asked(model.calls[-1]).count("minutes") == 0

    exported = ghost.export(user="ann")
    assert text in "".join(json.loads(line)["content"] for line in exported.splitlines())
    other_ghost.home.mkdir()
    assert (
        other_ghost.serve(node(model))
        .http.post("/api/memory/import?user=ann", content=exported)
        .is_success
    )
    for server in [ghost, other_ghost]:
        rows = server.search("ferry Zeebrugge", user="ann")
        [piece] = [row["id"] for row in rows if "Zeebrugge" in row["text"]]
        assert server.http.delete(f"/api/memory/{piece}").is_success
        assert "minutes" not in server.export(user="ann")


def test_facts_are_extracted_from_the_middle_of_long_messages(ghost, model):
    model.script = extracting("metformin", "aspirin")
    ghost.serve(node(model), table("[memory]", embedder="none", extract_after="1ms"))
    ghost.answer(long_text(20_000, "I take metformin."), user="ann")
    ghost.tell(long_text(20_000, "I take aspirin."), extract=True, user="ann")
    until(lambda: sorted(ghost.facts(user="ann")) == ["aspirin", "metformin"])
