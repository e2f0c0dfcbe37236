"""A reader learns what changed on each node, and nothing else."""

from berth.placement.pending.news import News
from tests.support.core import Scenario
from tests.support.manifests import a_node, a_pod


def watched():
    core = Scenario(a_node("n1"), a_node("n2"), a_pod("old", cpu=1, node="n1")).schedule()
    return core, News(core.scheduler.cluster)


def told(news):
    return [
        (each.edited, [pod.name for pod in each.gone], [pod.name for pod in each.come])
        for each in news.read()
    ]


def test_pods_that_went_and_came_are_told_once():
    core, news = watched()
    core.delete("Pod", "old").add(a_pod("new", node="n1"))

    assert (told(news), told(news)) == ([(False, ["old"], ["new"])], [])


def test_a_trial_and_a_change_of_status_are_no_news():
    core, news = watched()
    cluster = core.scheduler.cluster
    with cluster.transaction():
        cluster.drop(next(iter(cluster.pods)))
    core.add(core.get("Pod", "old") | {"status": {"phase": "Running"}})

    assert told(news) == []


def test_a_node_that_takes_the_row_of_a_deleted_one_is_an_edit():
    core, news = watched()
    core.delete("Pod", "old").delete("Node", "n1").add(a_node("n3"))

    [each] = news.read()
    assert (each.before.name, each.node.name, len(each.gone)) == ("n1", "n3", 1)


def test_a_pod_on_a_node_that_is_not_known_is_told():
    core, news = watched()

    core.add(a_pod("lost", node="elsewhere"))
    assert told(news) == [(False, [], ["lost"])]
    core.delete("Pod", "lost")
    assert told(news) == [(False, ["lost"], [])]
