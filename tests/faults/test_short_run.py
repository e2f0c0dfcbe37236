"""One fault of each kind. `python -m benchmarks.faults` is the long run."""

from benchmarks.faults.run import DECK, run_faults
from benchmarks.faults.story import story
from benchmarks.faults.work import SERVICES


def test_one_fault_of_each_kind(tmp_path):
    report = run_faults(tmp_path, len(DECK), seed=1, say=print)

    assert report.findings == []
    assert report.faults.keys() == DECK.keys()
    assert report.takeovers >= 1
    assert report.finished.keys() >= set(SERVICES)
    assert report.acted["Jobs completed"]
    told = "\n".join(story(tmp_path, "misfit-job"))
    assert "fault 1: " in told
    assert "[Admitted TooLarge: " in told
