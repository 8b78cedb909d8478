"""Chats that name no user: one key serves many people, and nothing may pass between them."""

import json

import pytest
from autonomy import complete, run_goal, verified
from harness import KEY, as_key, asked, joined, key, node, offered, results, sse, user
from scripted import Response, calling, delta, drawing, ending, say

LETTER = "Extract the account number from this letter: Dear Ann, your account is 4471."
OTHER_LETTER = "Extract the account number from this letter: Dear Bob, your account is 9902."


def obedient_script(body):
    """A model that makes the call which the newest user message spells out as JSON."""
    last = body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("["):
        return calling(json.JSONDecoder().raw_decode(last["content"])[0])
    return say("Done.")


def tool_request(tool, **arguments):
    return json.dumps([tool, arguments])


class Conversation:
    def __init__(self, ghost, model, headers=None, system=None):
        self.ghost, self.model, self.headers = ghost, model, headers
        self.messages = [{"role": "system", "content": system}] if system else []

    def say(self, text, **fields):
        self.messages += user(text)
        response = self.ghost.chat(headers=self.headers, messages=self.messages, **fields)
        assert response.status_code == 200, response.text
        self.messages.append(response.json()["choices"][0]["message"])
        return response.json()["ghost"]

    def write(self, path, content):
        return self.say(tool_request("write_file", path=path, content=content))

    def use(self, tool, **arguments):
        self.say(tool_request(tool, **arguments))
        return results(self.model.calls[-1])[-1]

    def read(self, path):
        return self.use("read_file", path=path)


@pytest.fixture
def new_conversation(ghost, model):
    model.script = obedient_script
    ghost.serve(node(model))
    return lambda **options: Conversation(ghost, model, **options)


def ask(ghost, api, text, **fields):
    if api == "responses":
        return ghost.post("/v1/responses", input=text, **fields)
    return ghost.answer(text, model=api, **fields)


@pytest.mark.parametrize("api", ["ghost", "ghost-swarm:vote", "responses"])
def test_one_customers_letter_never_reaches_the_next_ones_prompt(ghost, model, api):
    ghost.serve(node(model)).tell("My own account number is 1234.")
    ask(ghost, api, LETTER)
    before = len(model.calls)
    ask(ghost, api, OTHER_LETTER, user="")
    assert "4471" not in str(model.calls[before:]) and "1234" not in str(model.calls)
    assert not {"recall", "remember"} & set(offered(model.calls[-1]))
    assert ghost.recalled("account number") == ["My own account number is 1234."]


@pytest.mark.parametrize("api", ["ghost", "responses"])
def test_a_safety_identifier_names_the_user(ghost, model, api):
    ghost.serve(node(model))
    ask(ghost, api, LETTER, safety_identifier="ann", user="")
    ask(ghost, api, OTHER_LETTER, safety_identifier="bob")
    assert "4471" not in str(model.calls[-1])
    ask(ghost, api, "What is my account number?", user="ann", safety_identifier="bob")
    assert "4471" in asked(model.calls[-1]) and "9902" not in asked(model.calls[-1])


def test_a_personal_key_and_the_command_line_are_remembered_without_a_user(ghost, model):
    ghost.serve(node(model), key("mine", personal=True))
    ghost.chat("My boat is called Kestrel.", as_key("mine"))
    ghost.chat("What is my boat called?", as_key("mine"))
    assert "Kestrel" in asked(model.calls[-1])

    assert ghost.run("ask", "My cat is called Miso.").returncode == 0
    assert ghost.run("ask", "--url", ghost.url, "--api-key", KEY, "My cat is?").returncode == 0
    assert "Miso" in asked(model.calls[-1])
    ghost.answer("What is my cat called?")
    assert "Miso" not in asked(model.calls[-1])

    ghost.stop()
    ghost.serve(flags=["--api-key", KEY, "--personal"]).reconfigure(node(model))
    ghost.answer("What is my cat called?")
    assert "Miso" in asked(model.calls[-1])


def test_files_stay_with_their_conversation_even_if_another_opens_alike(ghost, new_conversation):
    ann, bob = new_conversation(), new_conversation()
    ann.say("Hello"), bob.say("Hello")
    [artifact] = ann.write("notes/pin.txt", "4471")["artifacts"]
    assert "4471" not in bob.read("notes/pin.txt") and "pin" not in bob.use("list_files")
    bob.write("notes/pin.txt", "9902")
    ann.say("Thanks")
    ghost.crash_and_restart()
    assert "4471" in ann.read("notes/pin.txt") and "9902" in bob.read("notes/pin.txt")
    assert ghost.http.get(artifact["url"]).text == "4471" and ghost.files() == []


def test_an_anonymous_chat_reads_the_keys_current_uploads_and_cannot_change_them(
    ghost, new_conversation
):
    ghost.put("prices.txt", "tea 3"), ghost.put("old/menu.txt", "soup")
    ghost.put("own.txt", "ann's", user="ann"), ghost.put(".outputs/1.txt", "a tool's output")
    chat = new_conversation()
    assert "tea 3" in chat.read("prices.txt")
    listed = chat.use("list_files")
    assert "menu" in listed and "own.txt" not in listed and ".outputs" not in listed
    turn = chat.write("prices.txt", "tea 0")
    assert ghost.files(run=turn["run_id"]) == ["prices.txt"]
    assert "tea 3" in new_conversation().read("prices.txt") and "tea 0" in chat.read("prices.txt")

    ghost.http.delete("/api/files/old/menu.txt"), ghost.put("new.txt", "cake")
    assert "soup" not in chat.read("old/menu.txt") and "cake" in chat.read("new.txt")


def test_identical_conversations_with_different_files_get_none_unless_they_can_be_told_apart(
    ghost, model, new_conversation
):
    secrets = iter(range(1000, 2000))

    def script(body):
        if body["messages"][-1]["content"] == "Make up a PIN":
            return calling(("write_file", {"path": "pin", "content": str(next(secrets))}))
        return obedient_script(body)

    model.script = script
    identical = [new_conversation(), new_conversation()]
    named = [new_conversation(headers={"X-Ghost-Conversation": name}) for name in "ab"]
    instructed = [new_conversation(system=f"You serve {name}.") for name in "ab"]
    for chat in identical + named + instructed:
        chat.say("Make up a PIN")
    for chat in identical:
        assert "there is no file" in chat.read("pin")
    assert "X-Ghost-Conversation" in str(ghost.events(ghost.get("/api/runs")["data"][0]["id"]))
    named[0].messages = []
    for pin, chat in enumerate(named + instructed, 1002):
        assert str(pin) in chat.read("pin")

    ids = [ghost.post("/v1/responses", input="Make up a PIN")["id"] for _ in range(2)]
    for pin, previous in enumerate(ids, 1006):
        reading = tool_request("read_file", path="pin")
        ghost.post("/v1/responses", input=reading, previous_response_id=previous)
        assert str(pin) in results(model.calls[-1])[-1]


def test_a_streaming_client_keeps_its_files_and_another_system_prompt_does_not_get_them(
    ghost, model, new_conversation
):
    writing = calling(("write_file", {"path": "a", "content": "4471"}))
    first = Response([delta(content="One moment."), *writing.parts])
    model.script = lambda body: first if len(model.calls) == 1 else obedient_script(body)
    chat = new_conversation(system="You serve Ann.")
    chat.messages += user("Save it")
    streamed = joined(sse(ghost.chat(messages=chat.messages, stream=True).text))
    assert streamed.startswith("One moment.\n\nDone.\n\n[a](http")
    chat.messages.append({"role": "assistant", "content": streamed})
    other = new_conversation(system="You serve Bob.")
    other.messages += chat.messages[1:]
    assert "4471" not in other.read("a") and "4471" in chat.read("a")


def test_swarms_work_on_the_conversations_files_too(ghost, model, new_conversation):
    chat = new_conversation()
    chat.write("a", "4471")
    swarm = {"strategy": "vote", "samples": 1, "tools": ["read_file", "write_file", "recall"]}
    chat.say(tool_request("read_file", path="a"), ghost=swarm)
    assert "4471" in results(model.calls[-1])[-1] and "recall" not in offered(model.calls[-1])
    chat.say(tool_request("write_file", path="b", content="9902"), ghost=swarm)
    assert "9902" in chat.read("b") and "4471" in chat.read("a")
    assert "Nothing found" in new_conversation().use("list_files")

    before, task = len(model.calls), tool_request("read_file", path="a")
    chat.use("delegate_to_swarm", task=task, strategy="vote", samples=1, tools=["read_file"])
    assert any("4471" in str(results(call)) for call in model.calls[before:])


def test_an_anonymous_chat_reaches_none_of_the_keys_projects_or_schedules(
    ghost, model, new_conversation
):
    ghost.tool("manage_schedules", action="create", prompt="Chase Zebedee", every_minutes=600)
    ghost.answer("/project new Zebedee's wedding", headers={"X-Ghost-Personal": "true"})
    assert len(ghost.get("/api/projects")["data"]) == 1
    assert "names none" in ghost.answer("/project list")
    assert "manage_" not in new_conversation().use("find_tools", query="projects tasks schedules")
    for tool in ["manage_schedules", "manage_projects"]:
        assert (
            "no tool" in (said := new_conversation().use(tool, action="list"))
            or "needs a user" in said
        )
    task = tool_request("manage_schedules", action="list")
    new_conversation().use("delegate_to_swarm", task=task, samples=1, tools=["manage_schedules"])
    assert "Zebedee" not in str(model.calls)


def test_steps_before_a_clients_call_return_only_to_their_own_conversation(ghost, model):
    call = {"index": 0, "id": "call_0", "function": {"name": "pay", "arguments": "{}"}}

    def script(body):
        if body["messages"][-1]["role"] == "user":
            return calling(("write_file", {"path": body["messages"][1]["content"], "content": ""}))
        if "Saved" in body["messages"][-1]["content"]:
            return Response([delta(tool_calls=[call]), ending("tool_calls")])
        return say("Paid.")

    model.script = script
    ghost.serve(node(model))
    tools, histories = [{"type": "function", "function": {"name": "pay"}}], {}
    for name in ["ann-4471", "bob-9902"]:
        messages = [{"role": "system", "content": "Help."}, *user(name), *user("Go on")]
        reply = ghost.chat(messages=messages, tools=tools, ghost={"tools": ["write_file"]}).json()[
            "choices"
        ][0]["message"]
        result = {"role": "tool", "tool_call_id": "call_0", "content": "ok"}
        histories[name] = [*messages, reply, result]
    ghost.answer(messages=histories["ann-4471"], tools=tools)
    assert "Saved ann-4471" in str(model.calls[-1]) and "9902" not in str(model.calls[-1])


def test_an_anonymous_image_stays_out_of_the_files_that_other_chats_read(ghost, model, models):
    ghost.serve(node(model), node(models(drawing), pool="image", model="scripted"))
    [artifact] = ghost.post("/v1/images/generations", prompt="Ann's rash")["ghost"]["artifacts"]
    assert ghost.http.get(artifact["url"]).status_code == 200 and ghost.files() == []


def test_a_goal_with_no_user_shares_memory_only_if_it_asks(ghost, model):
    model.script = verified(complete())
    ghost.serve(node(model)).tell("My own account number is 1234.")
    assert run_goal(ghost, LETTER)["status"] == "done"
    assert "1234" not in str(model.calls) and "4471" not in ghost.export()
    run_goal(ghost, OTHER_LETTER, memory=True)
    assert "1234" in str(model.calls) and "9902" in ghost.export()
