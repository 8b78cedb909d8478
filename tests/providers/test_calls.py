"""Model calls: whose fault an error is, which node serves a turn, output limits and charges."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import error_of, node, offered, results, table, until, user
from scripted import Gate, Response, by_turn, calling, delta, event, plain, refuse, say, vote

TOOL = {"type": "function", "function": {"name": "weather"}}


def warnings(response):
    return response.json()["ghost"].get("warnings", [])


def nodes(ghost):
    return {listed["name"]: listed for listed in ghost.status()["nodes"]}


def test_an_unclear_refusal_is_the_nodes_fault_only_if_another_node_serves_it(ghost, models):
    vague = refuse(400, "Something went wrong")
    servers = [models(vague), models(say("Yes")), models(say("Yes"))]
    ghost.serve(*(node(server, name=name) for server, name in zip(servers, "abc", strict=True)))
    assert [ghost.answer() for _ in range(9)] == ["Yes"] * 9
    assert len(servers[0].calls) == 3 and nodes(ghost)["a"]["breaker"] == "open"

    for server in servers:
        server.script, server.calls = vague, []
    assert "Something went wrong" in error_of(ghost.chat(), 400)["message"]
    assert sum(len(server.calls) for server in servers) == 2
    assert nodes(ghost)["b"]["failures"] == nodes(ghost)["c"]["failures"] == 0


def test_calls_that_fill_a_shared_cache_take_turns_and_leave_the_window(ghost, model):
    together = threading.Barrier(4)

    def script(_):
        if len(model.calls) <= 4:
            together.wait(30)
        elif model.waiting == 1:
            return say("Yes")
        return refuse(500, "Context size has been exceeded.")

    model.script = script
    ghost.serve(node(model, context_tokens=2048, max_concurrent=4))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ghost.answer, ["word " * 560] * 4)) == ["Yes"] * 4
    [listed] = nodes(ghost).values()
    assert (len(model.calls), listed["context_tokens"], listed["failures"]) == (8, 2048, 0)


def test_a_turn_stays_on_its_node_until_that_fails(ghost, models):
    think, weather = calling(("think", {"thought": "hm"})), calling(("weather", {}))
    script = by_turn(think, weather, weather, say("Sunny"))
    first, second = models(script), models(script)
    ghost.serve(node(first, name="a"), node(second, name="b"))
    messages = user("Weather?")

    def step():
        reply = ghost.chat(messages=messages, tools=[TOOL], ghost={"tools": ["think"]})
        message = reply.json()["choices"][0]["message"]
        messages.append(message)
        for call in message.get("tool_calls", []):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "sun"})
        return message["content"]

    step()
    step()
    assert (len(first.calls), len(second.calls)) == (3, 0)
    for before, after in itertools.pairwise(first.calls):
        assert after["messages"][: len(before["messages"])] == before["messages"]
    first.script = refuse(500, "Down")
    assert step() == "Sunny" and len(second.calls) == 1


def test_the_output_limit_is_the_clients_or_the_models_and_a_cut_is_said(ghost, models):
    unknown, listed = models(say("Yes", finish="length")), models(vote(42))
    limits = {"context_length": 400_000, "top_provider": {"max_completion_tokens": 128_000}}
    listed.pages["/v1/models"] = plain({"data": [{"id": "large"} | limits]})
    ghost.serve(node(unknown), node(listed, name="large", pool="swarm", max_concurrent=32))
    assert "was cut off" in warnings(ghost.chat())[0]
    assert warnings(ghost.chat(max_tokens=50_000)) == []
    assert [call["max_tokens"] for call in unknown.calls] == [32_768, 50_000]
    ghost.answer(ghost={"node": "large"})
    assert listed.calls[0]["max_tokens"] == 128_000

    listed.script = gate = Gate(vote(42))
    job = ghost.job(samples=32, stop="never")
    until(lambda: listed.waiting == 32)
    reserved = [call["max_tokens"] for call in listed.calls[1:]]
    assert min(reserved) >= 32_768 and sum(reserved) < 2_000_000
    gate.release()
    assert ghost.ended(job["id"])["answer"] == "42"


def test_a_call_is_charged_as_it_is_billed(ghost, models):
    def billed(**more):
        counts = {"prompt_tokens": 1000, "completion_tokens": 100} | more
        return Response([delta("stop", content="Yes"), event({"choices": [], "usage": counts})])

    def usage(name):
        response = ghost.chat(ghost={"node": name, "budget": {"usd": 5}})
        assert response.status_code == 200, response.text
        return ghost.get(f"/api/runs/{response.json()['ghost']['run_id']}")["usage"]

    details = {
        "prompt_tokens_details": {"cached_tokens": 900},
        "completion_tokens_details": {"reasoning_tokens": 60},
    }
    configured, listed = models(billed(**details)), models(billed())
    pricing = {"prompt": "0.000002", "completion": "0.00001"}
    listed.pages["/v1/models"] = plain({"data": [{"id": "listed", "pricing": pricing}]})
    price = {"input": 3.0, "output": 15.0, "cached_input": 0.3}
    ghost.serve(node(configured, name="a", usd_per_million=price), node(listed, name="b"))
    spent = usage("a")
    assert (spent["cached_tokens"], spent["reasoning_tokens"]) == (900, 60)
    assert spent["usd"] == pytest.approx(0.0003 + 0.00027 + 0.0015)
    assert usage("b")["usd"] == pytest.approx(0.003)
    listed.script = billed(cost=0.0007)
    assert usage("b")["usd"] == pytest.approx(0.0007)
    assert sum(row["cached_tokens"] for row in ghost.get("/api/usage")["data"]) == 900


def test_a_refusal_reaches_the_client_and_is_not_asked_for_again(ghost, model):
    model.script = Response([delta("stop", refusal="I will not.")])
    ghost.serve(node(model))
    for fields in [{}, {"response_format": {"type": "json_object"}}]:
        assert ghost.chat(**fields).json()["choices"][0]["message"]["refusal"] == "I will not."
    assert len(model.calls) == 2


def test_a_model_that_calls_whenever_it_may_answers_at_the_last_step(ghost, model):
    def script(body):
        if not offered(body):
            return say("<thought>Maybe 3? No.</thought>Line two is b.")
        line = len(results(body)) + 1
        pairs = [("path", "a.txt"), ("start_line", line)]
        tags = (f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in pairs)
        return say(f"<tool_call>read_file{''.join(tags)}</tool_call>")

    model.script = script
    ghost.serve(node(model), table("[agent]", max_steps=3))
    response = ghost.chat(ghost={"files": {"a.txt": "alpha\nbeta\n"}})
    assert response.json()["choices"][0]["message"]["content"] == "Line two is b."
    assert "agent.max_steps" in warnings(response)[0]
    last = results(model.calls[-1])[-1]
    assert "beta" in last and "alpha" not in last and "Answer now" in last
