import gzip
import json

import pytest

from tests.conformance.__main__ import main
from tests.conformance.replay import BUNDLED, case_files, name_of, replay


@pytest.mark.parametrize("path", case_files(BUNDLED), ids=name_of)
def test_nodekit_gives_the_kubelets_answers(path):
    result = replay(path)
    assert result.wrong[:3] == []
    assert result.matched == result.total > 0


def write_cases(path, *cases):
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps({"id": f"case-{n}", **case}) for n, case in enumerate(cases))
    path.write_bytes(gzip.compress("\n".join(lines).encode()))


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param({"input": {"text": "1s"}, "expect": {"nanos": 2}}, id="another answer"),
        pytest.param({"input": {"text": "1s"}, "error": "missing-unit"}, id="no error"),
        pytest.param({"input": {"text": "1"}, "error": "unknown-unit"}, id="another error"),
        pytest.param({"input": {}, "expect": None}, id="a crash"),
    ],
)
def test_a_wrong_answer_fails_the_run(tmp_path, capsys, wrong):
    right = {"input": {"text": "1"}, "error": "missing-unit"}
    write_cases(tmp_path / "quantity/duration.jsonl.gz", right, wrong)
    assert main([str(tmp_path)]) == 1
    assert capsys.readouterr().out == "quantity/duration 1/2\n1/2 cases match\n"


def test_cases_without_a_reader_count_as_unmatched_and_benchmarks_not_at_all(tmp_path, capsys):
    write_cases(tmp_path / "novel/thing.jsonl.gz", {"input": {}, "expect": 1})
    write_cases(tmp_path / "novel/bench.jsonl.gz", {"input": {}, "expect": 1})
    assert main([str(tmp_path)]) == 0
    assert capsys.readouterr().out == "novel/thing 0/1\n0/1 cases match\n"
