import pytest

from benchmarks.yardstick import page, results
from benchmarks.yardstick.__main__ import shortfalls
from benchmarks.yardstick.cases import Case, cases_for, read_cases
from benchmarks.yardstick.results import Figures, Result
from benchmarks.yardstick.rounds import shares_right
from benchmarks.yardstick.running import running
from benchmarks.yardstick.workloads import WORKLOADS


def figures(*rates, errors=0, right=1.0):
    return Figures(list(rates), 1.0, 2.0, errors, right, 0.5, 80)


def result(**servers):
    return Result("2 cores", ["mserve 1"], 3, None, servers)


@pytest.mark.parametrize("name", ["echo", "tensor-bls", "grpc-tensor", "grpc-echo"])
def test_mserve_gives_the_expected_answer(name):
    load = WORKLOADS[name]
    [case] = cases_for(load, None)
    with running("mserve", load) as server:
        server.seconds_to_first_answer(case.body)
        assert server.answer(case.body) == case.expected


def test_the_ratio_is_of_medians_and_to_the_best_peer():
    run = result(mserve=figures(1, 30, 900), mosec=figures(10), triton=figures(20))
    assert shortfalls(run, 1.5) == []
    assert shortfalls(run, 2) == ["mserve is 1.50x the best peer, not 2x"]


@pytest.mark.parametrize("fault", [{"errors": 1}, {"right": 0.9}])
def test_speed_does_not_excuse_bad_replies(fault):
    run = result(mserve=figures(900, **fault), mosec=figures(10))
    assert shortfalls(run, None) == ["mserve gave wrong or failed replies"]


def test_unlabelled_texts_are_judged_by_the_majority():
    cases = [Case(b"a", None), Case(b"b", b"NO")]
    answers = {"x": [b"YES", b"YES"], "y": [b"YES", b"YES"], "z": [b"NO", b"YES"]}
    assert shares_right(cases, answers) == {"x": 0.5, "y": 0.5, "z": 0}
    assert shares_right(cases[:1], {"x": [b"YES"], "z": [b"NO"]}) == {"x": 0, "z": 0}


def test_texts_are_read_as_they_are_really_saved(tmp_path):
    file = tmp_path / "texts.tsv"
    file.write_bytes(b"\xef\xbb\xbfgood \t1\r\n\r\nno label\r\n")
    assert read_cases(file) == [Case(b"good", b"POSITIVE"), Case(b"no label", None)]
    file.write_text("good\t1\nbad\tawful\n")
    with pytest.raises(SystemExit, match=r"texts\.tsv:2: the label is 'awful'"):
        read_cases(file)


def test_a_partial_run_keeps_other_workloads_and_the_prose(tmp_path):
    file, doc = tmp_path / "results.json", tmp_path / "page.md"
    blocks = (f"<!-- yardstick:{n} -->\n<!-- /yardstick:{n} -->" for n in ("table", "hardware"))
    doc.write_text("\nProse.\n".join(blocks))
    for workload, rate in (("echo-1mb", 111), ("echo", 222), ("echo", 333)):
        fresh = {workload: result(mserve=figures(rate), mosec=figures(444))}
        page.rewrite(doc, results.update(file, fresh))
    text = doc.read_text()
    assert text.index("| 333 |") < text.index("| 111 |") < text.index("Prose.")
    assert "222" not in text
    assert "0.25x" in text
