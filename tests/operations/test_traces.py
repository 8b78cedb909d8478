"""Traces over OTLP."""

import pytest
from harness import node, table, until
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from scripted import HANG, Response, by_topic, by_turn, calling, in_turn, refuse, say, vote

TRACE, CALLER = "5c0ffee5" * 4, "00000000000000ab"


def within(flags="01"):
    return {"traceparent": f"00-{TRACE}-{CALLER}-{flags}"}


def test_a_chat_joins_its_callers_trace_with_each_call_and_tool_and_none_of_their_text(
    ghost, model, collector
):
    write = ("write_file", {"path": "private.txt", "content": "private words"})
    model.script = in_turn(refuse(503, "private fault"), calling(write), say("private reply"))
    ghost.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=seven"
    ghost.serve(node(model, name="local"), collector.config())
    reply = ghost.chat("private question", within(), user="private-user").json()

    run = collector.of_run(reply["ghost"]["run_id"])
    assert (run.name, run.trace, run.parent) == ("invoke_agent chat", TRACE, CALLER)
    assert run.resource["service.name"] == "ghostswarm"
    failed, _, tool, last = calls = collector.below(run)
    assert [span.name for span in calls].count("chat scripted") == 3
    assert (failed.attributes["error.type"], failed.raw.status.code, last.raw.status.code) == (
        "busy",
        Status.STATUS_CODE_ERROR,
        Status.STATUS_CODE_UNSET,
    )
    assert tool.name == "execute_tool write_file"
    assert tool.attributes["gen_ai.tool.name"] == "write_file"
    assert last.attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert last.raw.kind == Span.SPAN_KIND_CLIENT and last.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.max_tokens": 32768,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "ghostswarm.node": "local",
    }
    times = [time for s in calls for time in (s.raw.start_time_unix_nano, s.raw.end_time_unix_nano)]
    times = [run.raw.start_time_unix_nano, *times, run.raw.end_time_unix_nano]
    assert times == sorted(times)
    for path, headers, body in collector.requests:
        assert (path, headers["x-team"]) == ("/v1/traces", "seven") and b"private" not in body


def test_a_job_is_one_trace_across_a_crash(ghost, model, collector):
    model.script = Response([HANG])
    ghost.serve(node(model), collector.config())
    jobs = [ghost.job(headers, samples=2, stop="never") for headers in (within(), None)]
    until(lambda: len(model.calls) == 4)
    model.script = by_turn(vote(42))
    ghost.crash_and_restart()

    given, own = (collector.of_run(job["id"]) for job in jobs)
    assert (given.trace, given.parent, own.parent) == (TRACE, CALLER, "") and own.trace != TRACE
    for job in (given, own):
        assert job.name == "invoke_workflow swarm" and job.attributes["ghostswarm.run.attempt"] == 2
        workers = collector.below(job)
        assert [worker.name for worker in workers] == ["invoke_agent worker"] * 2
        assert [call.name for each in workers for call in collector.below(each)] == [
            "chat scripted"
        ] * 2


def test_a_caller_decides_what_is_sampled_and_else_the_config_which_applies_on_save(
    ghost, model, models, collector
):
    def run_of(headers=None):
        return ghost.chat(headers=headers, ghost={"memory": False}).headers["X-Ghost-Run"]

    ghost.serve(node(model))
    run_of(within())
    ghost.reconfigure(node(model), collector.config(sample=0))
    run_of(), run_of({"traceparent": "nonsense"})
    asked_for = run_of(within())
    ghost.reconfigure(node(model), collector.config(sample=1))
    run_of(within("00"))
    own = run_of({"traceparent": "nonsense"})
    assert ghost.stop() == 0
    collector.of_run(asked_for)
    runs = {span.attributes.get("ghostswarm.run.id") for span in collector.spans}
    assert runs == {asked_for, own, None} and len(collector.spans) == 4


def test_embedding_on_a_node_is_a_span(ghost, model, models, collector):
    embedder = node(models(by_topic("bees", "goats")), pool="embedding")
    ghost.serve(node(model), embedder, table("[memory]", extract=False), collector.config())
    ghost.tell("I keep bees")
    (span,) = until(lambda: [s for s in collector.spans if s.name == "embeddings scripted"])
    assert span.attributes["gen_ai.usage.input_tokens"] == 3


@pytest.mark.slow
def test_a_collector_that_hangs_or_is_gone_holds_nothing_up(ghost, model, collector):
    collector.answering.clear()
    ghost.serve(node(model), collector.config()).answer()
    until(lambda: collector.requests)
    assert [ghost.answer() for _ in range(10)] == ["Hi"] * 10 and not collector.spans
    collector.answering.set()
    until(lambda: "ghostswarm_spans_exported_total 22" in ghost.http.get("/metrics").text)

    collector.close()
    until(lambda: ghost.answer() and "spans are dropped" in ghost.log)
    assert ghost.answer() == "Hi" and ghost.stop() == 0
    assert ghost.log.count("spans are dropped") == 1
