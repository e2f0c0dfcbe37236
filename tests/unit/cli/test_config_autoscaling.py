import json

import pytest

from berth.cli.config import Config
from berth.errors import InvalidField
from tests.support.autoscaling import a_pool


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        ([a_pool(size="16")], "autoscaling.pools[0].gpus.memory: must have a unit"),
        ([a_pool(size="lots")], "autoscaling.pools[0].gpus.memory: 'lots' is not a quantity"),
        ([a_pool(cards=0)], "autoscaling.pools[0].gpus.count: must be at least 1"),
        ([a_pool(most="3")], "autoscaling.pools[0].maxNodes: must be a whole number"),
        ([a_pool("Big")], "autoscaling.pools[0].name: must be up to 40 small letters"),
        ([a_pool(nodeSelector={})], "autoscaling.pools[0]: nodeSelector must have the labels"),
        ([a_pool(labels={"a b": "c"})], "autoscaling.pools[0].labels.a b: must be a label key"),
        ([a_pool(allocatable={"cpu": 1})], "autoscaling.pools[0]: allocatable must have memory"),
        ([a_pool(taints=[{"key": "a"}])], "autoscaling.pools[0].taints[0].effect: is required"),
        ([a_pool(), a_pool()], "autoscaling: has two pools named small"),
        ([a_pool(), a_pool("b", nodeSelector={"pool": "small", "zone": "a"})], "small and b select the same"),
    ],
)
def test_a_bad_pool_is_refused_by_name(pools, message):
    with pytest.raises(InvalidField) as refusal:
        Config.parse(json.dumps({"autoscaling": {"autoscaler": "Karpenter", "pools": pools}}).encode())

    assert message in str(refusal.value)


def test_it_is_off_until_an_autoscaler_is_named():
    assert Config().autoscaling.settings() is None
    with pytest.raises(InvalidField, match="autoscaler must be ClusterAutoscaler or Karpenter"):
        Config.parse(json.dumps({"autoscaling": {"pools": [a_pool()]}}).encode())
