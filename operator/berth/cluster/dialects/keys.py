"""The resources, labels and annotations of other schedulers that Berth reads. `table` has the rest."""

from typing import Final

# ACK
ACK_MEMORY: Final = "aliyun.com/gpu-mem"
ACK_PERCENT: Final = "aliyun.com/gpu-core.percentage"
ACK_COUNT: Final = "aliyun.com/gpu-count"
ACK_CARDS: Final = "aliyun.com/gpu"
ACK_CPUSET: Final = "cpuset-scheduler"
ACK_CPU_POLICY: Final = "cpu-policy"
ACK_NUMA: Final = "scheduling.alibabacloud.com/numa-topology-spec"
ACK_BURST: Final = "alibabacloud.com/burst-resource"
ACK_ECI: Final = "alibabacloud.com/eci"
ACK_GROUP: Final = "pod-group.scheduling.sigs.k8s.io/name"
ACK_MINIMUM: Final = "pod-group.scheduling.sigs.k8s.io/min-available"
ACK_PARTNERS: Final = "pod-group.scheduling.sigs.k8s.io/groups"
ACK_MATCH: Final = "pod-group.scheduling.sigs.k8s.io/match-policy"
ACK_TOPOLOGY_GROUP: Final = "gpu-topology"
ACK_TOPOLOGY_MINIMUM: Final = "gpu-topology-replica"
ACK_PREEMPTIBLE: Final = "quota.scheduling.alibabacloud.com/preemptible"

# HAMi
HAMI_MEMORY: Final = "nvidia.com/gpumem"
HAMI_MEMORY_PERCENT: Final = "nvidia.com/gpumem-percentage"
HAMI_PERCENT: Final = "nvidia.com/gpucores"
HAMI_PRIORITY: Final = "nvidia.com/priority"
HAMI_MODELS: Final = "nvidia.com/use-gputype"
HAMI_NOT_MODELS: Final = "nvidia.com/nouse-gputype"
HAMI_CARDS: Final = "nvidia.com/use-gpuuuid"
HAMI_NOT_CARDS: Final = "nvidia.com/nouse-gpuuuid"
HAMI_NUMA: Final = "nvidia.com/numa-bind"
HAMI_MODE: Final = "nvidia.com/vgpu-mode"
HAMI_CARD_POLICY: Final = "hami.io/gpu-scheduler-policy"
HAMI_NODE_POLICY: Final = "hami.io/node-scheduler-policy"

# Koordinator
KOORD_GPU: Final = "koordinator.sh/gpu"
KOORD_COUNT: Final = "koordinator.sh/gpu.shared"
KOORD_MEMORY: Final = "koordinator.sh/gpu-memory"
KOORD_MEMORY_PERCENT: Final = "koordinator.sh/gpu-memory-ratio"
KOORD_PERCENT: Final = "koordinator.sh/gpu-core"
KOORD_QOS: Final = "koordinator.sh/qosClass"
KOORD_NUMA: Final = "scheduling.koordinator.sh/numa-topology-spec"
KOORD_PREEMPTIBLE: Final = "quota.scheduling.koordinator.sh/preemptible"
KOORD_NOT_PREEMPTIBLE: Final = "scheduling.koordinator.sh/disable-preemptible"
KOORD_GROUP: Final = "gang.scheduling.koordinator.sh/name"
KOORD_MINIMUM: Final = "gang.scheduling.koordinator.sh/min-available"
KOORD_WAIT: Final = "gang.scheduling.koordinator.sh/waiting-time"
KOORD_PARTNERS: Final = "gang.scheduling.koordinator.sh/groups"
KOORD_MATCH: Final = "gang.scheduling.koordinator.sh/match-policy"

# scheduler-plugins
PLUGINS_GROUP: Final = "scheduling.x-k8s.io/pod-group"
OLD_PLUGINS_GROUP: Final = "pod-group.scheduling.sigs.k8s.io"

# Volcano
VOLCANO_COUNT: Final = "volcano.sh/vgpu-number"
VOLCANO_MEMORY: Final = "volcano.sh/vgpu-memory"
VOLCANO_MEMORY_PERCENT: Final = "volcano.sh/vgpu-memory-percentage"
VOLCANO_PERCENT: Final = "volcano.sh/vgpu-cores"
VOLCANO_OLD_MEMORY: Final = "volcano.sh/gpu-memory"
VOLCANO_CARDS: Final = "volcano.sh/gpu-number"
VOLCANO_PREEMPTIBLE: Final = "volcano.sh/preemptable"
VOLCANO_NUMA: Final = "volcano.sh/numa-topology-policy"
VOLCANO_NETWORK_MODE: Final = "volcano.sh/network-topology-mode"
VOLCANO_NETWORK_TIER: Final = "volcano.sh/network-topology-highest-tier"
VOLCANO_QUEUE: Final = "scheduling.volcano.sh/queue-name"
VOLCANO_GROUP: Final = "scheduling.k8s.io/group-name"
VOLCANO_OWN_GROUP: Final = "scheduling.volcano.sh/group-name"
VOLCANO_MINIMUM: Final = "scheduling.volcano.sh/group-min-member"
VOLCANO_TASK: Final = "volcano.sh/task-spec"

ACK_RESOURCES: Final = frozenset({ACK_MEMORY, ACK_PERCENT, ACK_COUNT})
HAMI_RESOURCES: Final = frozenset({HAMI_MEMORY, HAMI_MEMORY_PERCENT, HAMI_PERCENT})
KOORD_RESOURCES: Final = frozenset(
    {KOORD_GPU, KOORD_COUNT, KOORD_MEMORY, KOORD_MEMORY_PERCENT, KOORD_PERCENT}
)
VOLCANO_RESOURCES: Final = frozenset({VOLCANO_COUNT, VOLCANO_MEMORY, VOLCANO_MEMORY_PERCENT, VOLCANO_PERCENT})
# Each of these says all that a container asks of cards.
SOLE_RESOURCES: Final = frozenset({ACK_CARDS, VOLCANO_CARDS, VOLCANO_OLD_MEMORY})
RESOURCES: Final = ACK_RESOURCES | HAMI_RESOURCES | KOORD_RESOURCES | VOLCANO_RESOURCES | SOLE_RESOURCES

# The labels that can keep a pod from being preempted. Volcano's may be an annotation too.
SHIELDS: Final = (VOLCANO_PREEMPTIBLE, ACK_PREEMPTIBLE, KOORD_PREEMPTIBLE, KOORD_NOT_PREEMPTIBLE)

LABELS: Final = frozenset(
    {
        *(ACK_COUNT, ACK_ECI, ACK_GROUP, ACK_MINIMUM, ACK_MATCH, ACK_TOPOLOGY_GROUP, ACK_TOPOLOGY_MINIMUM),
        *(KOORD_QOS, PLUGINS_GROUP, OLD_PLUGINS_GROUP, VOLCANO_TASK, *SHIELDS),
    }
)
ANNOTATIONS: Final = frozenset(
    {
        *(ACK_COUNT, ACK_CPUSET, ACK_CPU_POLICY, ACK_NUMA, ACK_BURST, ACK_PARTNERS, ACK_MATCH),
        *(HAMI_MODELS, HAMI_NOT_MODELS, HAMI_NUMA, HAMI_CARD_POLICY, HAMI_NODE_POLICY),
        *(KOORD_GROUP, KOORD_MINIMUM, KOORD_WAIT, KOORD_PARTNERS, KOORD_MATCH, KOORD_NUMA),
        *(VOLCANO_GROUP, VOLCANO_OWN_GROUP, VOLCANO_MINIMUM, VOLCANO_TASK, VOLCANO_QUEUE),
        *(VOLCANO_PREEMPTIBLE, VOLCANO_NUMA),
    }
)
