import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

TOPICS = {"1": "What causes the tides?", "2": "Why is sourdough sour?"}
A, B = "shard_00001_1", "shard_00002_22"
RUN = [f"1 Q0 {A} 1 2.5 mine", f"1\tQ0\t{B}\t2\t-1e-3\tmine", f"2 Q0 {A} 1 7 mine"]


def says(*citations, text="It is so."):
    return {"text": text, "citations": list(citations)}


def row(topic="1", metadata=(), **root):
    """A good answer, with changes. None removes a key."""
    own = {"team_id": "us", "narrative_id": topic, "run_id": "mine", "run_desc": "A run."}
    own |= {"narrative": TOPICS.get(topic, "?"), **dict(metadata)}
    own = {key: value for key, value in own.items() if value is not None}
    whole = {"metadata": own, "references": [A, B], "answer": [says(0), says(1)]} | root
    return json.dumps({key: value for key, value in whole.items() if value is not None})


def answers(metadata=(), **root):
    return [row("1", metadata, **root), row("2")]


def named(run_id):
    return [row(topic, {"run_id": run_id}) for topic in TOPICS]


GOOD = {
    "indexes": answers(),
    "ids": answers(answer=[says(A), says(B), says()]),
    "1,024 words": answers(answer=[says(0, text="a\n" * 1000), says(1, text="b " * 24)]),
    "numeric topic id": answers({"narrative_id": 1}),
    "more metadata": answers({"seed": 7}),
    "20 characters": named("r" * 20),
    "blank line": [row("1"), "", row("2")],
}
ERRORS = {
    **{
        f"{state} {key}": (answers({key: value}), f"metadata.{key}")
        for key in ("team_id", "narrative_id", "narrative", "run_id", "run_desc")
        for state, value in (("no", None), ("blank", " "))
    },
    "21 characters": (named("r" * 21), "over 20"),
    "1,025 words": (answers(answer=[says(0, text="a " * 1024), says(1, text="b")]), "1,025"),
    "blank sentence": (answers(answer=[says(0), says(1, text=" ")]), "answer[1].text"),
    "bare sentence": (answers(answer=[says(0, 1), "So."]), "answer[1] must"),
    "no answer": (answers(answer=None), "'answer'"),
    "no references": (answers(references=None), "'references'"),
    "numeric reference": (answers(references=[A, 7]), "references[1]"),
    "index too high": (answers(answer=[says(0, 1, 2)]), "cites 2"),
    "negative index": (answers(answer=[says(0, 1, -1)]), "cites -1"),
    "unlisted id": (answers(answer=[says(A, B, "shard_3_3")]), "shard_3_3"),
    "both forms": (answers(answer=[says(0), says(B)]), "one form"),
    "foreign id": (answers(references=[A, "doc7"]), "--any-docid"),
    "inexact narrative": (answers({"narrative": TOPICS["1"] + " "}), "exact copy"),
    "topic twice": ([*answers(), row("1")], "line 1 too"),
    "unknown topic": ([*answers(), row("3")], "'3' is not in"),
    "cut short": ([row("1")[:-9], row("2")], "not valid JSON"),
    "array": ([f"[{row('1')}]", row("2")], "not an object"),
    "byte order mark": (["\ufeff" + row("1"), row("2")], "byte order mark"),
}
WARNINGS = {
    "empty answer": (answers(answer=[], references=[]), "is empty"),
    "all blank": (answers(answer=[says(0, 1, text="")]), "is empty"),
    "missing topic": ([row("1")], "missing topics"),
    "reference twice": (answers(references=[A, B, A]), "2 times"),
    "uncited": (answers(answer=[says(0)]), "nothing cites"),
    "four citations": (answers(answer=[says(0, 1, 0, 1)]), "first 3"),
}
# Rules of the format that autojudge-base does not check.
STRICTER = {
    "two run ids": (answers({"run_id": "other"}), "error"),
    "id with a tail": (answers(references=[A, B + "#3"]), "error"),
    "true as index": (answers(answer=[says(0, True)]), "error"),
    "no citations": (answers(answer=[says(0, 1), {"text": "So."}]), "error"),
    "NaN": (answers({"seed": float("nan")}), "error"),
    "root key": (answers(cost=1), "warning"),
    "odd run id": (named("my run"), "warning"),
}


@pytest.fixture(autouse=True)
def topics(isolated):
    rows = [json.dumps({"request_id": id, "title": text}) + "\n" for id, text in TOPICS.items()]
    Path("topics.jsonl").write_text("".join(rows))


@pytest.fixture
def validate(cli):
    def call(lines, *flags, code=0):
        content = lines if isinstance(lines, bytes) else "\n".join(lines).encode() + b"\n"
        Path("file").write_bytes(content)
        return cli("validate", "file", "--topics", "topics.jsonl", *flags, code=code)

    return call


@pytest.fixture(scope="module")
def autojudge_accepts(tmp_path_factory):
    data = tmp_path_factory.mktemp("nltk")
    (data / "corpora/stopwords").mkdir(parents=True)
    (data / "corpora/stopwords/english").write_text("the\n")
    # Importing autojudge_base would download NLTK's data.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLTK_DATA", str(data))
        patch.setattr("nltk.download", lambda *_, **__: False)
        from autojudge_base.report_tool import main

    def accepts(*flags):
        arguments = ["check", "file", "--spec", "rag26", "--topics", "topics.jsonl", *flags]
        return CliRunner().invoke(main, arguments).exit_code == 0

    return accepts


@pytest.mark.parametrize("case", GOOD)
def test_both_tools_accept_a_good_file(validate, autojudge_accepts, case):
    assert "valid answers, 0 errors, 0 warnings" in validate(GOOD[case], "--strict").out
    assert autojudge_accepts("--strict")


@pytest.mark.parametrize("case", ERRORS)
def test_both_tools_refuse_an_error(validate, autojudge_accepts, case):
    lines, words = ERRORS[case]
    faults = validate(lines, "--json", code=1).json()["faults"]
    (error,) = [fault for fault in faults if fault["severity"] == "error"]
    assert words in error["message"] and error["line"]
    assert not autojudge_accepts()


@pytest.mark.parametrize("case", WARNINGS)
def test_both_tools_refuse_a_warning_only_if_strict(validate, autojudge_accepts, case):
    lines, words = WARNINGS[case]
    assert words in validate(lines).out
    validate(lines, "--strict", code=1)
    assert autojudge_accepts() and not autojudge_accepts("--strict")


@pytest.mark.parametrize("case", STRICTER)
def test_rules_beyond_autojudge(validate, autojudge_accepts, case):
    lines, severity = STRICTER[case]
    faults = validate(lines, "--strict", "--json", code=1).json()["faults"]
    assert faults[0]["severity"] == severity
    assert autojudge_accepts("--strict")


def test_a_good_run(validate):
    assert "valid run, 0 errors, 0 warnings" in validate(RUN, "--strict").out


@pytest.mark.parametrize(
    ("line", "severity", "words"),
    [
        (f"1 Q0 {B} 2 1", "error", "5 columns"),
        (f"1 0 {B} 2 1 mine", "error", "'Q0'"),
        (f"1 Q0 {A} 2 1 mine", "error", "on line 1"),
        ("1 Q0 doc7 2 1 mine", "error", "--any-docid"),
        (f"1 Q0 {B} 3 1 mine", "error", "not 2"),
        (f"1 Q0 {B} 2.0 1 mine", "error", "not 2"),
        (f"1 Q0 {B} 2 3 mine", "error", "rises"),
        *[(f"1 Q0 {B} 2 {score} mine", "error", "finite") for score in ("nan", "-1e999", "0_1")],
        (f"1 Q0 {B} 2 1 other", "error", "a file has one"),
        (f"3 Q0 {B} 1 1 mine", "error", "topics file"),
        (f"1 Q0 {B} 2 2.5 mine", "warning", "ties"),
        (f"1 Q0 {B} 2 2.49999999 mine", "warning", "as float32"),
    ],
)
def test_a_fault_in_a_run(validate, line, severity, words):
    (fault,) = validate([RUN[0], line, RUN[2]], "--strict", "--json", code=1).json()["faults"]
    assert (fault["line"], fault["severity"]) == (2, severity)
    assert words in fault["message"]


def test_all_faults_are_listed_and_each_once(validate):
    lines = ["1 Q0 a 0 3 r", "1 Q0 b 1 4 r", "", "1 Q0 a 2 1 r"]
    out = validate(lines, "--any-docid", code=1).out
    places = [line.split(": ")[0] for line in out.splitlines()]
    assert places == ["file:1", "file:2", "file:4", "file", "file"]
    assert "3 errors, 1 warning" in out


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n", "empty"),
        (gzip.compress(row().encode()), "not plain text"),
        (row().encode("utf-16"), "not plain text"),
        (row().encode().replace(b"so.", b"s\xe9."), "not UTF-8"),
        (b"[" * 100_000, "too deeply"),
    ],
    ids=["empty", "gzip", "utf-16", "latin-1", "deep"],
)
def test_nothing_is_guessed(validate, content, words):
    assert words in validate(content, code=1).out


def test_a_missing_file_is_bad_input(cli):
    assert "nowhere" in cli("validate", "nowhere", "--topics", "topics.jsonl", code=2).err
