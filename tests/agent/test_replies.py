"""Replies that must not be taken at face value: quoted calls, empty text, truncated prompts."""

import json

import pytest
from autonomy import complete, run_goal, steps, verified
from harness import error_of, joined, node, results, sse, user
from scripted import Response, calling, delta, ending, in_turn, plain, say, vote

ARGUMENTS = {"path": "a.txt", "content": "it's gone"}
CALLS = [
    f"<tool_call>{json.dumps({'name': 'write_file', 'arguments': ARGUMENTS})}</tool_call>",
    "<tool_call>\n<function=write_file>\n<parameter=path>a.txt</parameter>\n"
    "<parameter=content>gone</parameter>\n</function>\n</tool_call>",
]
THINKING_ONLY = Response([delta(reasoning_content="Let me see."), ending()])
LIST_FILES = calling(("list_files", {}))


def shown(call):
    def prefixed(prefix):
        return "\n".join(prefix + line for line in call.split("\n"))

    quotes = ['"{}"', "'{}'", "“{}”", "<pre>{}</pre>", "<code>\n{}\n</code>", "<!-- {} -->"]
    blocks = [prefixed("    "), prefixed("\t"), prefixed("> ")]
    return [f"It looks like this:\n\n{each}" for each in blocks + [q.format(call) for q in quotes]]


def test_a_tool_call_that_a_reply_only_quotes_is_text(ghost, model):
    ghost.serve(node(model)).put("a.txt", "mine", user="ann")
    for text in [text for call in CALLS for text in shown(call)]:
        model.script = say(text)
        assert ghost.answer(user="ann") == text
        model.script = say(*text)
        assert joined(sse(ghost.chat(stream=True, user="ann").text)) == text
    assert ghost.tool("read_file", user="ann", path="a.txt")["output"] == "mine"

    model.script = in_turn(say(f'> It said "no".\n\nI will save "a.txt". {CALLS[0]}'), say("Done"))
    ghost.answer(user="ann")
    assert ghost.tool("read_file", user="ann", path="a.txt")["output"] == "it's gone"


def test_an_action_that_a_goal_only_quotes_is_not_taken(ghost, model):
    action = json.dumps({"action": "write_file", "action_input": ARGUMENTS})
    ghost.serve(node(model))
    for text in shown(action):
        model.script = verified(in_turn(say(text), complete()))
        assert run_goal(ghost)["status"] == "done" and ghost.files() == []
        assert "only quoted" in steps(model)[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("empty", [THINKING_ONLY, say("<think>Hm.</think>\n"), say(" ")])
def test_a_chat_asks_once_more_for_an_empty_reply_and_then_fails(ghost, model, empty):
    model.script = in_turn(LIST_FILES, empty, LIST_FILES, say("Nothing"))
    assert ghost.serve(node(model)).answer() == "Nothing"
    reminded = ["last reply was empty" in json.dumps(call) for call in model.calls]
    assert reminded == [False, False, True, False] and len(results(model.calls[2])) == 1

    model.script, model.calls = in_turn(LIST_FILES, empty), []
    response = ghost.chat()
    assert response.json()["error"]["code"] == "no_answer" and len(model.calls) == 3
    assert ghost.ended(response.headers["X-Ghost-Run"])["status"] == "failed"
    assert sse(ghost.chat(stream=True).text)[-1]["error"]["code"] == "no_answer"


def test_workers_and_goals_ask_once_more_too(ghost, model):
    model.script = in_turn(THINKING_ONLY, vote(42))
    run = ghost.serve(node(model)).job(samples=2, wait=True)
    assert (run["answer"], run["usage"]["calls"]) == ("42", 2), "a vote draws another sample"
    model.script = verified(in_turn(THINKING_ONLY, complete()))
    assert run_goal(ghost)["status"] == "done"

    model.script = THINKING_ONLY
    assert ghost.job(samples=1, wait=True)["error"]["code"] == "no_answer"
    run = run_goal(ghost)
    assert (run["error"]["code"], run["usage"]["calls"]) == ("no_answer", 2)


def size(call):
    return sum(len(message["content"] or "") for message in call["messages"]) // 4


def truncating(window):
    """Returns a script that truncates a long prompt, which only its token count reveals."""
    return lambda call: say(
        "Cut" if size(call) > window else "Whole", usage=(min(size(call), window), 5)
    )


def long_history():
    turn = [*user("The ferry leaves at noon. " * 65), {"role": "assistant", "content": "Noted"}]
    return turn * 20 + user("When does it leave?")


@pytest.mark.parametrize("window", [2048, 3100, 4096])
def test_a_prompt_that_the_node_truncated_is_compacted_and_sent_again(ghost, model, window):
    model.script = truncating(window)
    assert ghost.serve(node(model)).answer(messages=long_history()) == "Whole"
    assert size(model.calls[0]) > 8000 and ghost.status()["nodes"][0]["context_tokens"] == window


def test_a_truncated_prompt_is_refused_if_it_cannot_shrink_or_its_answer_was_streamed(ghost, model):
    model.script = truncating(4096)
    chunks = sse(ghost.serve(node(model)).chat(messages=long_history(), stream=True).text)
    assert chunks[-1]["error"]["code"] == "context_length_exceeded" and len(model.calls) == 1
    assert joined(sse(ghost.chat(messages=long_history(), stream=True).text)) == "Whole"

    error = error_of(ghost.chat("The ferry leaves at noon. " * 1300), 400)
    assert error["code"] == "context_length_exceeded" and "read 4096 tokens" in error["message"]


def test_messages_that_ollama_dropped_are_noticed_once_it_tells_its_window(ghost, model):
    def load(call):
        model.pages["/api/ps"] = plain({"models": [{"name": "qwen", "context_length": 4096}]})
        return say("Cut", usage=(30, 5)) if size(call) > 4096 else truncating(4096)(call)

    model.pages["/api/ps"], model.script = plain({"models": []}), load
    assert ghost.serve(node(model, model="qwen")).answer(messages=long_history()) == "Whole"


def test_a_cache_a_good_tokenizer_or_a_wrong_count_is_not_taken_for_truncation(ghost, model):
    ghost.serve(node(model))
    code = ("def f():\n" + " " * 40 + "pass\n#" + "-" * 70 + "\n") * 300
    for messages, usage in [
        (long_history(), {"prompt_tokens": 10}),
        (long_history(), {"prompt_tokens": 1500, "cache_read_input_tokens": 7000}),
        (user(code), {"prompt_tokens": 2700}),
        (user("Паром уходит в полдень. " * 700), {"prompt_tokens": 4900}),
        (long_history(), {"prompt_tokens": 5500}),
    ]:
        counts = {"choices": [], "usage": usage | {"completion_tokens": 5}}
        parts = [delta("stop", content="Hi"), f"data: {json.dumps(counts)}\n\n".encode()]
        model.script, model.calls = Response([*parts, b"data: [DONE]\n\n"]), []
        assert (ghost.answer(messages=messages), len(model.calls)) == ("Hi", 1), usage


@pytest.mark.parametrize(
    "text",
    [
        "The ferry leaves at noon. " * 720,
        " ".join(str(1000 + 7 * n) for n in range(1720)),
        "渡轮中午离开港口。" * 950,
    ],
    ids=["words", "numbers", "chinese"],
)
def test_a_prompt_a_little_over_the_window_that_was_read_is_refused(ghost, model, text):
    model.script = say("Cut", usage=(4096, 5))
    assert error_of(ghost.serve(node(model)).chat(text), 400)["code"] == "context_length_exceeded"


def test_a_call_in_a_sentence_a_step_or_a_long_quotation_is_text(ghost, model):
    ghost.serve(node(model)).put("a.txt", "mine", user="ann")
    for form in [
        'He wrote "first do\n\n{}\n\nthen stop".',
        "“Do this.\n\n{}\n\nThen stop.”",
        "1. Example:\n   {}",
        "Like this:\n\n  {}",
        "- You write {} to save",
        "For example, {} would write the file.",
        "{} would write the file.",
        "”{}”",
    ]:
        for text in map(form.format, CALLS):
            model.script = say(*text)
            assert joined(sse(ghost.chat(stream=True, user="ann").text)) == text
    assert ghost.tool("read_file", user="ann", path="a.txt")["output"] == "mine"


def test_stray_marks_and_a_sentence_after_it_hide_no_real_call(ghost, model):
    ghost.serve(node(model))
    for form in [
        "**Saving**{}",
        "In the '90s it was so. {}",
        "I will save it. {} Then I will check.",
        'An "open quotation.\n\n{}\nThat saves "a.txt".',
    ]:
        ghost.put("a.txt", "mine", user="ann")
        model.script = in_turn(say(*form.format(CALLS[0])), say("Done"))
        ghost.answer(user="ann")
        assert ghost.tool("read_file", user="ann", path="a.txt")["output"] == "it's gone", form
