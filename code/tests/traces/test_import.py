"""The events here are made up, in the shape that Pi 0.74 prints with piika's tools."""

import json
from pathlib import Path

import pytest

T = 1_800_000_000_000
SESSION = {"type": "session", "version": 3, "id": "s1", "timestamp": "2027-01-15T08:00:00.000Z"}
START, END = {"type": "agent_start"}, {"type": "agent_end", "messages": []}


def text(words):
    return [{"type": "text", "text": words}]


def message(role, content, at, **fields):
    body = {"role": role, "content": content, "timestamp": T + at, **fields}
    return [{"type": kind, "message": body} for kind in ("message_start", "message_end")]


def reply(content, at, stop, tokens=10, **fields):
    usage = {"input": 6 * tokens, "output": tokens, "cacheRead": 4 * tokens, "cacheWrite": 0}
    usage |= {"totalTokens": 11 * tokens, "cost": {"total": tokens / 1000}}
    return message("assistant", content, at, model="m", usage=usage, stopReason=stop, **fields)


def tool(name, args, said, details, at, failed=False):
    call = {"toolCallId": f"call{at}", "toolName": name}
    result = {"content": text(said), "details": details}
    asked = [{"type": "toolCall", "id": f"call{at}", "name": name, "arguments": args}]
    return [
        *reply(asked, at - 50, "toolUse"),
        {"type": "tool_execution_start", **call, "args": args},
        {"type": "tool_execution_end", **call, "result": result, "isError": failed},
        *message("toolResult", text(said), at, **call, details=details, isError=failed),
    ]


ASKED = [SESSION, START, *message("user", text("Why do otters float?"), 5)]
FOUND = {"rawQuery": "otters", "retrievedDocids": ["d7", "d2"], "timingMs": {"searchRpcMs": 12}}
AGENTIC = [
    *ASKED,
    *tool("search", {"query": "otters"}, "1. d7 otters have fur", FOUND, 100),
    *tool("read_document", {"docid": "d9"}, "no d9 on otters", {}, 200, failed=True),
    *reply(text("Fur keeps otters up."), 300, "stop"),
    END,
]


@pytest.fixture
def imported(cli, collector, write_events):
    def run(events, *options):
        write_events("agentic/raw-events/7.jsonl", events)
        done = cli("trace", "import", "agentic", "-o", "t.jsonl", "--json", *options).json()
        cli("trace", "export", "t.jsonl", "--endpoint", collector.url)
        return done

    return run


def test_a_piika_run_keeps_its_numbers_and_gains_no_times(imported, collector):
    assert imported(AGENTIC)["failed_topics"] == []
    assert [
        (s.name, s.milliseconds[0] - T, s.milliseconds[1] - T, s.error) for s in collector.spans
    ] == [
        ("topic 7", 0, 300, None),
        ("chat", 50, 50, None),
        ("search", 100, 100, None),
        ("search", 100, 100, None),
        ("chat", 150, 150, None),
        ("read_document", 200, 200, "error"),
        ("chat", 300, 300, None),
    ]
    root, chat, search, found = (span.values for span in collector.spans[:4])
    assert root["session.id"] == "agentic"
    assert (chat["llm.token_count.prompt"], chat["pi.usage.input"]) == (100, 60)
    assert (chat["llm.cost.total"], chat["pi.time_is"]) == (0.01, "start")
    assert search["pi.details.timingMs.searchRpcMs"] == 12
    assert found["retrieval.documents.1.document.id"] == "d2"
    assert not [key for key in found if "score" in key]
    assert b"otters" not in collector.bytes


def test_a_fixed_retrieval_run_with_its_text(imported, collector):
    answer = reply(text("Fur 🦦. Bearer " + "x" * 30), 9, "stop")
    imported([*ASKED, *answer, END], "--include-text")
    root, chat = (span.values for span in collector.spans)
    assert root["input.value"] == chat["llm.input_messages.0.message.content"]
    assert root["output.value"] == "Fur 🦦. Bearer [secret]"
    assert json.loads(chat["pi.message"])["usage"] == answer[1]["message"]["usage"]


def test_a_failed_call_that_was_retried(imported, collector):
    failed = reply([], 9, "error", tokens=0, errorMessage="500 down")
    retry = {"type": "auto_retry_start", "attempt": 1, "errorMessage": "500 down"}
    events = [*ASKED, *failed, END, retry, START, *reply(text("Fur."), 99, "stop"), END]
    imported(events, "--include-text")
    assert [span.error for span in collector.spans] == [None, "500 down", "500 down", None]
    assert not [
        key for key in collector.spans[1].values if "token_count" in key or key == "llm.cost.total"
    ]


@pytest.mark.parametrize(
    ("events", "error"),
    [
        (AGENTIC[: len(ASKED) + 1], "unfinished"),
        (AGENTIC[: len(ASKED) + 3], "unfinished"),
        ([*ASKED, *reply(text("Fu"), 9, "length"), END], "length"),
    ],
    ids=["in a call", "in a tool", "at the token limit"],
)
def test_a_killed_or_cut_off_topic_is_an_error(imported, collector, events, error):
    assert imported(events)["failed_topics"] == ["7"]
    assert collector.spans[0].error == collector.spans[-1].error == error


def test_joined_repeated_empty_and_torn_files(cli, write_events):
    joined = write_events("run/1.jsonl", [*AGENTIC, SESSION | {"id": "s2"}, *AGENTIC[1:]])
    joined.write_text(joined.read_text()[:-9])
    write_events("run/2.jsonl", AGENTIC)
    write_events("run/3.jsonl", [])
    done = cli("trace", "import", "run", "-o", "t.jsonl", "--json").json()
    assert (done["traces"], done["failed_topics"], len(done["notes"])) == (2, ["1"], 3)
    first = Path("t.jsonl").read_bytes()
    assert "--overwrite" in cli("trace", "import", "run", "-o", "t.jsonl", code=2).err
    cli("trace", "import", "run", "-o", "t.jsonl", "--overwrite")
    assert Path("t.jsonl").read_bytes() == first
    assert "inputs" in cli("trace", "import", "run", "-o", joined, "--overwrite", code=2).err


def test_an_import_replaces_only_a_trace_file(cli, write_events):
    write_events("run/1.jsonl", AGENTIC)
    Path("answers.jsonl").write_text('{"qid": 1}')
    refused = cli("trace", "import", "run", "-o", "answers.jsonl", "--overwrite", code=2)
    assert "did not write it" in refused.err
    assert Path("answers.jsonl").read_text() == '{"qid": 1}'


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([{"qid": 1}], "line 1: not a Pi event"),
        ([START], "line 1: Pi's events begin"),
        ([SESSION, "words"], "line 2: not a JSON object"),
        ([SESSION, {"type": "message"}], "line 2: this is a saved session"),
        ([SESSION, *message("user", "x", 10**30)], "line 2: not a Pi event (message.timestamp"),
        ([], "holds no events"),
    ],
)
def test_other_files_are_refused(cli, write_events, events, reason):
    path = write_events("bad.jsonl", events)
    assert reason in cli("trace", "import", path, "-o", "t.jsonl", code=2).err
    assert not Path("t.jsonl").exists()
